#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/check.h"
#include "io/json.h"
#include "text/utf8.h"

namespace halftape::tokenizing {

/// A value in a tokenizer file, with its path for messages. An absent value is null.
class Setting {
 public:
  explicit Setting(const io::Json& json, std::string path = "") : json_(&json), path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  bool is_set() const { return !json_->is_null(); }
  bool is_zero() const { return *json_ == 0; }

  void expect_object() const { expect(json_->is_object(), "an object"); }
  void expect_list() const { expect(json_->is_array(), "a list"); }

  Setting operator[](const std::string& key) const {
    static const io::Json absent;
    expect_object();
    const auto found = json_->find(key);
    return Setting(found != json_->end() ? *found : absent, path_.empty() ? key : path_ + '.' + key);
  }

  std::vector<Setting> items() const {
    expect_list();
    std::vector<Setting> items;
    for (const io::Json& item : *json_)
      items.emplace_back(item, path_ + '[' + std::to_string(items.size()) + ']');
    return items;
  }

  bool flag() const {
    expect(json_->is_boolean(), "true or false");
    return json_->get<bool>();
  }

  bool flag_or(bool absent) const { return is_set() ? flag() : absent; }

  std::uint32_t number_below(std::uint64_t limit) const {
    if (!json_->is_number_unsigned() || json_->get<std::uint64_t>() >= limit)
      expect(false, concat("a whole number below ", limit));
    return json_->get<std::uint32_t>();
  }

  const std::string& string() const {
    expect(json_->is_string(), "a string");
    return json_->get_ref<const std::string&>();
  }

  const std::string& character() const {
    if (!is_one_character(string())) refuse("one character");
    return string();
  }

  /// The value that goes with this setting's string.
  template <class T>
  T choice(std::initializer_list<std::pair<std::string_view, T>> choices) const {
    std::string names;
    for (const auto& [name, value] : choices) {
      if (name == string()) return value;
      names += concat(names.empty() ? "" : ", ", name);
    }
    refuse(names);
  }

  [[noreturn]] void refuse(std::string_view supported) const {
    fail(path_, " is ", shown(), ", which is not supported (only ", supported, ')');
  }

 private:
  void expect(bool holds, std::string_view kind) const {
    if (!holds) fail(path_, " should be ", kind, ", but is ", shown());
  }

  std::string shown() const {
    if (json_->is_structured()) return json_->is_array() ? "a list" : "an object";
    return is_set() ? json_->dump() : "missing";
  }

  const io::Json* json_;
  std::string path_;
};

}  // namespace halftape::tokenizing
