#pragma once

#include <halftape/train/tokenizer.h>

#include <filesystem>
#include <map>
#include <string>

namespace halftape::chatting {

struct TemplateSource {
  std::string text;
  /// Where it was found, for messages.
  std::string place;
};

/// What a model folder says about text, besides its `tokenizer.json`.
struct ChatFiles {
  /// By the names that a template knows them by, such as `eos_token`.
  std::map<std::string, std::string> special_tokens;
  train::Tokens end_tokens;
  /// By name. A folder's only template is called `default`.
  std::map<std::string, TemplateSource> templates;
};

ChatFiles read_chat_files(const std::filesystem::path& folder, const train::Tokenizer& tokenizer);

}  // namespace halftape::chatting
