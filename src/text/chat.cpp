#include <halftape/train/chat.h>

#include <algorithm>
#include <atomic>
#include <ctime>

#include "core/check.h"
#include "core/log.h"
#include "text/answers.h"
#include "text/chat_template.h"

namespace halftape::chatting {
namespace {

constexpr std::int64_t not_learnt = -100;

/// Unlike `warn_once`, for an object that threads share.
class Warning {
 public:
  template <class... Parts>
  void give_once(const Parts&... parts) const {
    if (!was_given_.exchange(true)) write_log(LogLevel::warning, concat(parts...));
  }

 private:
  mutable std::atomic<bool> was_given_ = false;
};

std::tm calendar_time(std::optional<std::chrono::sys_days> today) {
  using Clock = std::chrono::system_clock;
  const std::time_t seconds = Clock::to_time_t(today ? *today : Clock::now());
  std::tm time{};
  today ? gmtime_r(&seconds, &time) : localtime_r(&seconds, &time);
  return time;
}

/// A template writes its own start token, so the post-processor must not add another.
train::EncodeOptions options_for(const jinja::Text& rendering) {
  train::EncodeOptions options{.add_special_tokens = false};
  for (const jinja::Run& run : rendering.runs()) {
    if (run.begin < run.end) options.plain.push_back({run.begin, run.end});
  }
  return options;
}

jinja::Text render_whole(const train::Chat& chat, const BoundChat& bound, bool add_generation_prompt,
                         const Warning& dropped_text) {
  jinja::Text rendering = bound.render(chat.messages.size(), add_generation_prompt);
  std::vector<bool> is_written(content_origin(std::ssize(chat.messages)));
  for (const jinja::Run& run : rendering.runs()) {
    if (run.origin != tools_origin) is_written[run.origin] = true;
  }
  for (std::size_t i = 0; i < chat.messages.size(); ++i) {
    const bool loses_text = !is_written[content_origin(i)] && !jinja::strip(chat.messages[i].content).empty();
    const bool loses_calls = !is_written[other_key_origin(i)] && bound.calls_tools(i);
    if (!loses_text && !loses_calls) continue;
    dropped_text.give_once(
        "the chat template leaves out the ", loses_text ? "text" : "tool calls", " of a chat's message ",
        i + 1, " (", chat.messages[i].role,
        "). For the model to see that, put it in the text of a message that the template keeps");
  }
  return rendering;
}

}  // namespace
}  // namespace halftape::chatting

namespace halftape::train {

struct TextFormat::Parts {
  Parts(const std::filesystem::path& folder, const Tokenizer& tokenizer, const chatting::ChatFiles& files,
        const std::tm& now)
      : folder(folder), tokenizer(tokenizer), end_tokens(files.end_tokens), templates(folder, files, now) {}

  std::filesystem::path folder;
  Tokenizer tokenizer;
  Tokens end_tokens;
  chatting::ChatTemplates templates;
  chatting::Warning dropped_text;
  chatting::Warning no_end;
};

TextFormat TextFormat::from_folder(const std::filesystem::path& folder,
                                   std::optional<std::chrono::sys_days> today) {
  const Tokenizer tokenizer = Tokenizer::from_file(folder / "tokenizer.json");
  TextFormat format;
  format.parts_ = std::make_shared<const Parts>(
      folder, tokenizer, chatting::read_chat_files(folder, tokenizer), chatting::calendar_time(today));
  return format;
}

const Tokenizer& TextFormat::tokenizer() const { return parts_->tokenizer; }
bool TextFormat::has_chat_template() const { return !parts_->templates.empty(); }
const Tokens& TextFormat::end_tokens() const { return parts_->end_tokens; }

std::string TextFormat::render(const Chat& chat, bool add_generation_prompt) const {
  const chatting::BoundChat bound(parts_->templates, chat);
  return std::string(render_whole(chat, bound, add_generation_prompt, parts_->dropped_text).view());
}

Tokens TextFormat::prompt(const Chat& chat) const {
  const chatting::BoundChat bound(parts_->templates, chat);
  const jinja::Text rendering = render_whole(chat, bound, true, parts_->dropped_text);
  return tokenizer().encode(rendering.view(), chatting::options_for(rendering));
}

Example TextFormat::example(const Chat& chat, std::size_t first_learnt) const {
  const chatting::BoundChat bound(parts_->templates, chat);
  const jinja::Text rendering = render_whole(chat, bound, false, parts_->dropped_text);
  Encoding encoding = tokenizer().encode_with_spans(rendering.view(), chatting::options_for(rendering));
  Tokens labels(encoding.tokens.size(), chatting::not_learnt);
  for (const chatting::Answer& answer : find_answers(chat, first_learnt, bound, rendering)) {
    const auto [begin, end, closing] = tokens_of(answer, rendering.view(), encoding, *this);
    for (std::size_t i = begin; i < end; ++i) labels[i] = encoding.tokens[i];
    if (closing && std::ranges::count(end_tokens(), *closing) > 0) continue;
    parts_->no_end.give_once(
        "the chat template ends an answer with ",
        closing ? concat("token ", *closing, ", which is not an end token") : "no special token",
        ", so generation may not stop there. See eos_token_id in ",
        parts_->folder / "generation_config.json");
  }
  return {std::move(encoding.tokens), std::move(labels)};
}

Example TextFormat::example(std::string_view prompt, std::string_view completion) const {
  check(!end_tokens().empty(), parts_->folder,
        " names no end token; set eos_token in tokenizer_config.json, or eos_token_id in config.json");
  auto [tokens, spans] = tokenizer().encode_with_spans(std::string(prompt).append(completion));
  if (tokens.empty() || tokens.back() != end_tokens().front()) tokens.push_back(end_tokens().front());
  Tokens labels = tokens;
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    if (spans[i].begin >= prompt.size() || spans[i].end > prompt.size()) break;
    labels[i] = chatting::not_learnt;
  }
  return {std::move(tokens), std::move(labels)};
}

}  // namespace halftape::train
