#include "text/chat_template.h"

#include "core/check.h"

namespace halftape::chatting {
namespace {

using jinja::Text;
using jinja::Value;

/// What a message adds to the template's limits, beyond its bytes.
constexpr std::size_t allowance_per_message = 256;

/// Templates read an answer's reasoning under different names, so transformers gives it under two.
void alias_reasoning(jinja::Entries& entries) {
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const Value* found = find_entry(entries, Text(name));
    if (found == nullptr || found->is<jinja::None>()) continue;
    const Value reasoning = *found;
    if (find_entry(entries, Text("thinking")) == nullptr)
      entries.emplace(entries.begin(), Text("thinking"), reasoning);
    return set_entry(entries, Text("reasoning_content"), reasoning);
  }
}

Value message_value(const train::Message& message, std::int64_t index) {
  check(jinja::is_utf8(message.role) && jinja::is_utf8(message.content), "message ", index + 1,
        " is not UTF-8");
  // Some templates build a special token from the role, so the usual roles count as the template's own text.
  const std::string& role = message.role;
  const bool is_usual = role == "system" || role == "user" || role == "assistant" || role == "tool";
  jinja::Entries entries;
  entries.emplace_back(Text("role"), is_usual ? Text(role) : Text(role, other_key_origin(index)));
  entries.emplace_back(Text("content"), Text(message.content, content_origin(index)));
  if (!message.extra_json.empty()) {
    const std::string name = "the extra_json of message " + std::to_string(index + 1);
    const Value extra = jinja::from_json(message.extra_json, other_key_origin(index), name);
    if (extra.dict() == nullptr) fail(name, " should be an object, got ", describe(extra));
    for (const auto& [key, value] : extra.dict()->entries) {
      check(key.text()->view() != "role" && key.text()->view() != "content", name, " repeats '",
            key.text()->view(), "'");
      entries.emplace_back(key, value);
    }
    alias_reasoning(entries);
  }
  return Value::dict_of(std::move(entries));
}

Value tools_value(const std::string& json) {
  if (json.empty()) return jinja::None{};
  Value tools = jinja::from_json(json, tools_origin, "the chat's tools_json");
  if (tools.list() == nullptr) fail("the chat's tools_json should be a list, got ", describe(tools));
  return tools;
}

}  // namespace

ChatTemplates::ChatTemplates(const std::filesystem::path& folder, const ChatFiles& files, const std::tm& now)
    : folder_(folder), inputs_{.variables = {{"documents", jinja::None{}}}, .now = now} {
  for (const auto& [name, token] : files.special_tokens) inputs_.variables.emplace_back(name, Text(token));
  for (const auto& [name, source] : files.templates) {
    try {
      check(!source.text.empty(), source.place, " is empty");
      by_name_.emplace(name, jinja::Template(source.text, source.place));
    } catch (const Error& error) {
      by_name_.emplace(name, error);
    }
  }
}

const jinja::Template& ChatTemplates::choose(bool has_tools) const {
  const auto found = by_name_.find(has_tools && by_name_.contains("tool_use") ? "tool_use" : "default");
  check(found != by_name_.end(), folder_,
        empty() ? " has no chat template" : " has no chat template named 'default'",
        ". Use the model's instruct version, put a chat_template.jinja in the folder, or give plain text "
        "instead of a chat");
  if (const auto* error = std::get_if<Error>(&found->second)) throw *error;
  return std::get<jinja::Template>(found->second);
}

BoundChat::BoundChat(const ChatTemplates& templates, const train::Chat& chat)
    : template_(templates.choose(!chat.tools_json.empty())), inputs_(templates.inputs_) {
  check(!chat.messages.empty(), "a chat needs at least one message");
  inputs_.variables.emplace_back("tools", tools_value(chat.tools_json));
  inputs_.bytes = chat.tools_json.size();
  for (const train::Message& message : chat.messages) {
    messages_.push_back(message_value(message, std::ssize(messages_)));
    inputs_.bytes +=
        allowance_per_message + message.role.size() + message.content.size() + message.extra_json.size();
  }
}

bool BoundChat::calls_tools(std::size_t message) const {
  static const Value key = Text("tool_calls");
  const Value* calls = find_entry(messages_[message].dict()->entries, key);
  return calls != nullptr && is_true(*calls);
}

Text BoundChat::render(std::size_t count, bool add_generation_prompt) const {
  jinja::Inputs inputs = inputs_;
  inputs.variables.emplace_back("messages", Value::list_of({messages_.begin(), messages_.begin() + count}));
  inputs.variables.emplace_back("add_generation_prompt", add_generation_prompt);
  return template_.render(inputs);
}

}  // namespace halftape::chatting
