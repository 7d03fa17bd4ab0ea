#include "text/record_formats.h"

#include <array>

#include "core/text.h"

namespace halftape::train {
namespace {

/// Keys and roles mean the same in any letter case, and with blanks around them.
std::string folded_word(std::string_view word) {
  const std::size_t first = std::min(word.find_first_not_of(" \t"), word.size());
  return lower_case(word.substr(first, word.find_last_not_of(" \t") + 1 - first));
}

/// Null counts as absent, since a table that is saved as JSON gives every record every column.
const RecordJson* record_field(const RecordJson& object, std::string_view name) {
  const RecordJson* found = nullptr;
  for (const auto& [key, value] : object.get_ref<const RecordJson::object_t&>()) {
    if (value.is_null() || folded_word(key) != name) continue;
    check(found == nullptr, "the key '", name, "' is given twice, in different spellings");
    found = &value;
  }
  return found;
}

/// Null too for an empty string or list.
const RecordJson* filled_field(const RecordJson& object, std::string_view name) {
  const RecordJson* value = record_field(object, name);
  if (value == nullptr) return nullptr;
  const bool is_empty = value->is_string() ? value->get_ref<const std::string&>().empty() : value->empty();
  return is_empty ? nullptr : value;
}

const std::string& field_text(const RecordJson& value, std::string_view name) {
  check(value.is_string(), "'", name, "' should be a string, got ", value.type_name());
  return value.get_ref<const std::string&>();
}

std::string message_role(const std::string& given) {
  std::string role = folded_word(given);
  if (role == "human") return "user";
  if (role == "gpt") return "assistant";
  check(role == "system" || role == "user" || role == "assistant" || role == "tool", "the role '",
        given.substr(0, 40), "' is none of system, user (or human), assistant (or gpt) and tool");
  return role;
}

std::string message_text(const RecordJson& content, std::string_view name) {
  if (!content.is_array()) return field_text(content, name);
  std::string text;
  for (const RecordJson& part : content) {
    const RecordJson* words = part.is_object() ? record_field(part, "text") : &part;
    check(words != nullptr && words->is_string(),
          "a part of its content is not text, and only text can be learnt");
    text += words->get_ref<const std::string&>();
  }
  return text;
}

/// What the template gets beside the role and the content. Keys that templates know are spelt their way.
std::string further_message_keys(const RecordJson& message, std::string_view role_key,
                                 std::string_view content_key) {
  constexpr std::array known{"name", "reasoning_content", "tool_call_id", "tool_calls"};
  RecordJson::object_t further;
  for (const auto& [key, value] : message.get_ref<const RecordJson::object_t&>()) {
    const std::string name = folded_word(key);
    if (name == role_key || name == content_key || value.is_null()) continue;
    if (std::ranges::count(known, name) == 0)
      further.emplace_back(key, value);
    else if (filled_field(message, name) != nullptr)
      further.emplace_back(name, value);
  }
  return further.empty() ? "" : RecordJson(std::move(further)).dump();
}

Message message_of_record(const RecordJson& message) {
  check(message.is_object(), "expected an object with 'role' and 'content', got ", message.type_name());
  const bool is_share_gpt = record_field(message, "role") == nullptr;
  const std::string_view role_key = is_share_gpt ? "from" : "role";
  const std::string_view content_key = is_share_gpt ? "value" : "content";
  const RecordJson* role = record_field(message, role_key);
  const RecordJson* content = record_field(message, content_key);
  const RecordJson* weight = record_field(message, "weight");
  check(role != nullptr, "it has neither 'role' nor 'from'");
  check(content != nullptr || filled_field(message, "tool_calls") != nullptr, "it has no '", content_key,
        "'");
  check(weight == nullptr || *weight == 1 || message_role(field_text(*role, role_key)) != "assistant",
        "a 'weight' other than 1 is not supported; put answers that are not to be learnt in a 'prompt'");
  return {message_role(field_text(*role, role_key)),
          content != nullptr ? message_text(*content, content_key) : "",
          further_message_keys(message, role_key, content_key)};
}

void append_record_messages(Chat& chat, const RecordJson& record, std::string_view key) {
  const RecordJson& messages = *record_field(record, key);
  check(messages.is_array(), "'", key, "' should be a list of messages, got ", messages.type_name());
  check(!messages.empty(), "'", key, "' has no messages");
  for (std::size_t i = 0; i < messages.size(); ++i) {
    try {
      chat.messages.push_back(message_of_record(messages[i]));
    } catch (const Error& error) {
      fail("message ", i + 1, " of '", key, "': ", error.what());
    }
  }
}

/// The messages under `key`, with the record's `system` and `tools`.
Chat chat_of_record(const RecordJson& record, std::string_view key) {
  Chat chat;
  append_record_messages(chat, record, key);
  if (const RecordJson* system = filled_field(record, "system")) {
    const std::string& text = field_text(*system, "system");
    if (chat.messages.front().role != "system") chat.messages.insert(chat.messages.begin(), {"system", text});
    check(chat.messages.front().content == text, "'system' and the system message differ; keep one of them");
  }
  // A table holds the list as a string of JSON.
  if (const RecordJson* tools = filled_field(record, "tools"); tools != nullptr && *tools != "[]") {
    check(tools->is_array() || tools->is_string(), "'tools' should be a list, got ", tools->type_name());
    chat.tools_json = tools->is_string() ? tools->get<std::string>() : tools->dump();
  }
  return chat;
}

Example messages_example(const RecordJson& record, const TextFormat& format) {
  return format.example(chat_of_record(record, "messages"));
}

Example share_gpt_example(const RecordJson& record, const TextFormat& format) {
  return format.example(chat_of_record(record, "conversations"));
}

Example alpaca_example(const RecordJson& record, const TextFormat& format) {
  for (const char* key : {"system", "history"})
    check(filled_field(record, key) == nullptr, "an Alpaca prompt has no place for '", key,
          "'; write the record as 'messages'");
  const RecordJson* input = filled_field(record, "input");
  std::string prompt = "Below is an instruction that describes a task";
  if (input != nullptr) prompt += ", paired with an input that provides further context";
  prompt += ". Write a response that appropriately completes the request.";
  prompt += "\n\n### Instruction:\n" + field_text(*record_field(record, "instruction"), "instruction");
  if (input != nullptr) prompt += "\n\n### Input:\n" + field_text(*input, "input");
  prompt += "\n\n### Response:\n";
  return format.example(prompt, field_text(*record_field(record, "output"), "output"));
}

Example completion_example(const RecordJson& record, const TextFormat& format) {
  const RecordJson& prompt = *record_field(record, "prompt");
  const RecordJson& completion = *record_field(record, "completion");
  if (prompt.is_string() && completion.is_string())
    return format.example(field_text(prompt, "prompt"), field_text(completion, "completion"));
  check(prompt.is_array() && completion.is_array(),
        "'prompt' and 'completion' should be two strings or two lists of messages, got ", prompt.type_name(),
        " and ", completion.type_name());
  Chat chat = chat_of_record(record, "prompt");
  const std::size_t first_learnt = chat.messages.size();
  append_record_messages(chat, record, "completion");
  return format.example(chat, first_learnt);
}

Example text_example(const RecordJson& record, const TextFormat& format) {
  return format.example("", field_text(*record_field(record, "text"), "text"));
}

struct RecordFormat {
  Example (*example)(const RecordJson&, const TextFormat&);
  const char* key;
  const char* second_key = nullptr;

  bool fits(const RecordJson& record) const {
    return record_field(record, key) != nullptr &&
           (second_key == nullptr || record_field(record, second_key) != nullptr);
  }

  std::string name() const {
    return second_key == nullptr ? concat("'", key, "'") : concat("'", key, "' with '", second_key, "'");
  }
};

constexpr std::array record_formats{
    RecordFormat{messages_example, "messages"}, RecordFormat{share_gpt_example, "conversations"},
    RecordFormat{alpaca_example, "instruction", "output"},
    RecordFormat{completion_example, "prompt", "completion"}, RecordFormat{text_example, "text"}};

[[noreturn]] void refuse_unknown_record(const RecordJson& record) {
  std::vector<std::string> wanted(record_formats.size());
  std::ranges::transform(record_formats, wanted.begin(), &RecordFormat::name);
  std::vector<std::string> keys;
  for (const auto& [key, value] : record.get_ref<const RecordJson::object_t&>())
    keys.push_back(concat("'", key.substr(0, 40), value.is_null() ? "' (null)" : "'"));
  fail("a record needs one of ", listing(wanted, wanted.size()), "; this one has ", listing(keys, 8));
}

}  // namespace

Example example_of_record(const RecordJson& record, const TextFormat& format) {
  const RecordFormat* found = nullptr;
  for (const RecordFormat& candidate : record_formats) {
    if (!candidate.fits(record)) continue;
    if (found != nullptr)
      fail("the record has two formats, ", found->name(), " and ", candidate.name(), "; keep one of them");
    found = &candidate;
  }
  if (found == nullptr) refuse_unknown_record(record);
  return found->example(record, format);
}

}  // namespace halftape::train
