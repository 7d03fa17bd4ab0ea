#include "text/chat_files.h"

#include <algorithm>

#include "core/check.h"
#include "io/json.h"
#include "text/utf8.h"

namespace halftape::chatting {
namespace {

struct JsonFile {
  /// A file that is not there has no keys.
  explicit JsonFile(io::Path file) : path(std::move(file)) {
    if (!io::is_present(path)) return;
    const std::string text = io::read_file(path, io::max_json_bytes);
    tokenizing::refuse_wide_encodings(text, concat(path));
    json = io::parse_json(text, path);
  }

  io::Json operator[](const std::string& key) const { return json.value(key, io::Json()); }

  io::Path path;
  io::Json json = io::Json::object();
};

const std::string* string_at(const io::Json& object, const char* key) {
  return object.contains(key) ? object[key].get_ptr<const std::string*>() : nullptr;
}

void read_special_tokens(const JsonFile& file, std::map<std::string, std::string>& tokens) {
  for (const auto& [key, value] : file.json.items()) {
    // Switches such as `add_bos_token` end in the same way.
    if (!key.ends_with("_token") || key.starts_with("add_") || value.is_boolean()) continue;
    tokens.erase(key);
    if (value.is_null()) continue;
    const std::string* text =
        value.is_string() ? value.get_ptr<const std::string*>() : string_at(value, "content");
    check(text != nullptr, file.path, ": '", key,
          "' should be a string, or an object with a 'content' string");
    tokens[key] = *text;
  }
}

/// An id that the tokenizer lacks is left out: it is a library's default, or -1 for none, and no text has it.
void read_end_tokens(const JsonFile& file, const train::Tokenizer& tokenizer, train::Tokens& tokens) {
  // A number iterates as a list of one, and null as an empty list.
  const io::Json given = file["eos_token_id"];
  for (const io::Json& item : given) {
    check(item.is_number_integer() && !given.is_object(), file.path,
          ": 'eos_token_id' should be a whole number or a list of them, got ", given.dump());
    const auto id = item.get<std::int64_t>();
    if (id >= 0 && id < tokenizer.size() && std::ranges::count(tokens, id) == 0) tokens.push_back(id);
  }
}

std::map<std::string, TemplateSource> templates_in_files(const io::Path& folder) {
  std::map<std::string, TemplateSource> templates;
  const auto read = [&](const char* name, const io::Path& path) {
    if (io::is_present(path)) templates[name] = {io::read_file(path, io::max_json_bytes), concat(path)};
  };
  read("default", folder / "chat_template.jinja");
  read("default", folder / "additional_chat_templates/default.jinja");
  read("tool_use", folder / "additional_chat_templates/tool_use.jinja");
  return templates;
}

std::map<std::string, TemplateSource> templates_in_config(const JsonFile& config) {
  const io::Json given = config["chat_template"];
  if (given.is_string())
    return {{"default", {given.get<std::string>(), concat("the chat template in ", config.path)}}};
  std::map<std::string, TemplateSource> templates;
  for (const io::Json& entry : given) {
    const std::string* name = string_at(entry, "name");
    const std::string* text = string_at(entry, "template");
    check(name != nullptr && text != nullptr, config.path,
          ": 'chat_template' should be a string, or a list of objects with a 'name' and a 'template'");
    templates[*name] = {*text, concat("the chat template '", *name, "' in ", config.path)};
  }
  return templates;
}

}  // namespace

ChatFiles read_chat_files(const std::filesystem::path& folder, const train::Tokenizer& tokenizer) {
  const JsonFile config(folder / "tokenizer_config.json");
  ChatFiles files;
  read_special_tokens(config, files.special_tokens);
  // As in transformers, this older file counts only beside a config from before `added_tokens_decoder`.
  if (!config.json.contains("added_tokens_decoder"))
    read_special_tokens(JsonFile(folder / "special_tokens_map.json"), files.special_tokens);

  if (const auto named = files.special_tokens.find("eos_token"); named != files.special_tokens.end()) {
    if (const auto id = tokenizer.id_of(named->second)) {
      files.end_tokens.push_back(*id);
    } else {
      check(named->second.empty(), folder, ": the eos_token '", named->second, "' is not in tokenizer.json");
    }
  }
  for (const char* name : {"config.json", "generation_config.json"})
    read_end_tokens(JsonFile(folder / name), tokenizer, files.end_tokens);

  files.templates = templates_in_files(folder);
  if (files.templates.empty()) files.templates = templates_in_config(config);
  return files;
}

}  // namespace halftape::chatting
