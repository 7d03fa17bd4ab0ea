#pragma once

#include <halftape/error.h>
#include <halftape/train/chat.h>

#include <ctime>
#include <map>
#include <variant>

#include "text/chat_files.h"
#include "text/jinja/template.h"

namespace halftape::chatting {

// A rendering's runs say which message they came from, and whether from its content or from another key.
inline constexpr jinja::Origin tools_origin = -1;
constexpr jinja::Origin content_origin(std::int64_t message) { return 2 * message; }
constexpr jinja::Origin other_key_origin(std::int64_t message) { return 2 * message + 1; }
/// -1 for the tools.
constexpr std::int64_t message_of(const jinja::Run& run) { return run.origin >> 1; }

/// A folder's templates, parsed, with all that they are given besides the chat.
class ChatTemplates {
 public:
  ChatTemplates(const std::filesystem::path& folder, const ChatFiles& files, const std::tm& now);

  bool empty() const { return by_name_.empty(); }

 private:
  friend class BoundChat;

  const jinja::Template& choose(bool has_tools) const;

  std::filesystem::path folder_;
  /// One that cannot be parsed keeps its error until it is needed, so the folder still serves for plain text.
  std::map<std::string, std::variant<jinja::Template, Error>> by_name_;
  jinja::Inputs inputs_;
};

/// A chat as a template's values, made once for however many renderings.
class BoundChat {
 public:
  BoundChat(const ChatTemplates& templates, const train::Chat& chat);

  bool calls_tools(std::size_t message) const;
  /// The first `count` messages.
  jinja::Text render(std::size_t count, bool add_generation_prompt) const;

 private:
  const jinja::Template& template_;
  jinja::Inputs inputs_;
  jinja::Values messages_;
};

}  // namespace halftape::chatting
