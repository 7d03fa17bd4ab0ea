#pragma once

#include <halftape/train/tokenizer.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

struct Message {
  /// `system`, `user`, `assistant` or `tool`.
  std::string role;
  std::string content;
  /// A JSON object of further keys for the template, such as `tool_calls`.
  std::string extra_json = {};
};

struct Chat {
  std::vector<Message> messages;
  /// A JSON list, which the template gets as `tools`.
  std::string tools_json = {};
};

/// Tokens to learn from. A label is the token at that position, or -100 if it is not learnt.
struct Example {
  Tokens tokens;
  Tokens labels;
};

/// How a model folder turns texts and chats into tokens: its tokenizer, special tokens and chat template.
/// Copies share them.
class TextFormat {
 public:
  /// Reads `tokenizer.json` and, where they exist, `tokenizer_config.json`, `special_tokens_map.json`,
  /// `chat_template.jinja`, `generation_config.json` and `config.json`. A template that writes the date gets
  /// midnight on `today`, so that a resumed run can have the same tokens, or else the local time of this
  /// call.
  static TextFormat from_folder(const std::filesystem::path& folder,
                                std::optional<std::chrono::sys_days> today = {});

  const Tokenizer& tokenizer() const;
  bool has_chat_template() const;
  /// Every token that the folder's files say ends a text or a turn. The first is the one that ends a text.
  const Tokens& end_tokens() const;

  /// The template's output. With `add_generation_prompt` it ends where the assistant's answer starts.
  std::string render(const Chat& chat, bool add_generation_prompt) const;
  /// The tokens from which to generate the assistant's next answer. Here and in `example`, a special token's
  /// string inside a message stays plain text, so a message cannot forge a turn.
  Tokens prompt(const Chat& chat) const;

  /// Each assistant message from `first_learnt` on is learnt: its content, and the token that ends it.
  Example example(const Chat& chat, std::size_t first_learnt = 0) const;
  /// `prompt + completion` with the post-processor's additions, then the end token unless it is there. Only
  /// the completion and the end token are learnt, or every token if the prompt is empty.
  Example example(std::string_view prompt, std::string_view completion) const;

 private:
  struct Parts;
  TextFormat() = default;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace halftape::train
#pragma GCC visibility pop
