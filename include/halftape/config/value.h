#pragma once

#include <halftape/config/config.h>

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::config {

class Value;

/// Arguments given in code. They win over the config's.
using Overrides = std::map<std::string, Value>;
/// What `_partial_: true` gives: each call builds the target, with any further arguments.
using Partial = std::function<Value(const Overrides&)>;

namespace detail {

template <class T>
constexpr bool is_plain_data() {
  if constexpr (is_a<T, std::optional> || is_a<T, std::vector>)
    return is_plain_data<typename T::value_type>();
  else
    return std::is_arithmetic_v<T> || std::same_as<T, std::string> || std::same_as<T, Config> ||
           std::same_as<T, std::filesystem::path>;
}

}  // namespace detail

/// What `instantiate` makes of a part of a config: plain data, a C++ object, or a list or map of values.
class Value {
 public:
  /// What converts to a `Config` is plain data. Anything else is an object, which a `shared_ptr` shares.
  template <class T>
  requires(!std::same_as<T, Value>) Value(T value) {
    if constexpr (std::is_convertible_v<T, Config>)
      config_ = Config(std::move(value));
    else if constexpr (detail::is_a<T, std::shared_ptr>)
      hold(std::move(value));
    else
      hold(std::make_shared<T>(std::move(value)));
  }

  /// Whatever `Config::as` takes; an object's own type, which copies it; a `shared_ptr` to that or to a base
  /// of it; `Partial`; or a vector or optional of those.
  template <class T>
  T as() const {
    if constexpr (std::same_as<T, Value>) {
      return *this;
    } else if constexpr (detail::is_a<T, std::optional>) {
      return !object_ && config_.is_null() ? T() : T(as<typename T::value_type>());
    } else if constexpr (detail::is_a<T, std::shared_ptr>) {
      return T(object_, &object<typename T::element_type>());
    } else if constexpr (detail::is_a<T, std::vector>) {
      if (object_) return object<T>();
      T items;
      for (const Value& item : list_items()) items.push_back(item.as<typename T::value_type>());
      return items;
    } else if constexpr (detail::is_plain_data<T>()) {
      return object_ ? object<T>() : config_.as<T>();
    } else {
      return object<T>();
    }
  }

  /// Whether it is an object of this type, or of one derived from it.
  template <class T>
  bool holds() const {
    return find<T>() != nullptr;
  }

  /// A map's value or a list's item, by key or position.
  Value operator[](const std::string& key) const;
  /// What it was made from.
  const Config& config() const { return config_; }

 private:
  friend class Instantiation;

  template <class T>
  void hold(std::shared_ptr<T> object) {
    object_ = std::move(object);
    config_ = std::nullopt;
    type_ = &typeid(T);
    throw_pointer_ = [](void* pointer) { throw static_cast<T*>(pointer); };  // NOLINT(misc-throw-*)
  }

  /// A handler is the one place where C++ converts a type known only at run time to its base.
  template <class T>
  T* find() const {
    try {
      if (object_) throw_pointer_(object_.get());
    } catch (T* pointer) {  // NOLINT(misc-throw-*)
      return pointer;
    } catch (const void*) {  // NOLINT(misc-throw-*)
    }
    return nullptr;
  }

  template <class T>
  T& object() const {
    if (T* found = find<T>()) return *found;
    refuse(typeid(T));
  }

  std::vector<Value> list_items() const;
  [[noreturn]] void refuse(const std::type_info& expected) const;

  Config config_;
  /// In the order of the config's keys. Empty where they were left as config.
  std::vector<Value> children_;
  std::shared_ptr<void> object_;
  const std::type_info* type_ = nullptr;
  void (*throw_pointer_)(void*) = nullptr;
};

}  // namespace halftape::config
#pragma GCC visibility pop
