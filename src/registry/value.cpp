#include <cxxabi.h>
#include <halftape/config/value.h>

#include <algorithm>
#include <cstdlib>

#include "config/refuse.h"
#include "core/check.h"

namespace halftape::config {
namespace {

std::string name_of(const std::type_info& type) {
  if (type == typeid(Partial)) return "a partial";
  if (type == typeid(std::string)) return "text";
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : type.name();
}

}  // namespace

Value Value::operator[](const std::string& key) const {
  if (object_) refuse_at(config_, "expected a map or a list, got ", name_of(*type_));
  const std::vector<std::string> keys = config_.keys();
  const auto found = std::ranges::find(keys, key);
  return found != keys.end() && !children_.empty() ? children_[found - keys.begin()] : Value(config_[key]);
}

std::vector<Value> Value::list_items() const {
  const auto items = config_.as<std::vector<Config>>();
  return children_.empty() ? std::vector<Value>(items.begin(), items.end()) : children_;
}

void Value::refuse(const std::type_info& expected) const {
  if (!object_) config_.resolved();  // If it is only a ???, this says so.
  refuse_at(config_, "expected ", name_of(expected), ", got ",
            object_                        ? name_of(*type_)
            : config_.contains("_target_") ? "a config that _recursive_: false left unbuilt"
                                           : "plain data with no _target_");
}

}  // namespace halftape::config
