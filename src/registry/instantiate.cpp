#include <halftape/config/instantiate.h>
#include <halftape/memory.h>

#include <mutex>

#include "config/refuse.h"
#include "config/resolver.h"
#include "core/text.h"
#include "registry/targets.h"

namespace halftape::config {
namespace {

struct Registry {
  static Registry& get() {
    static Registry registry;
    return registry;
  }

  std::mutex mutex;
  Targets targets = builtin_targets();
};

Factory factory_for(const Config& target) {
  const auto name = target.as<std::string>();
  const std::string type = lower_case(name.substr(name.rfind('.') + 1));
  std::vector<std::string> alike;
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  for (const auto& [known, factory] : registry.targets) {
    if (known == name) return factory;
    if (lower_case(known).ends_with('.' + type)) alike.push_back(known);
  }
  refuse_at(target, "'", name, name.find('.') == std::string::npos ? "' has no dot, and" : "'",
            " is not a registered target", alike.empty() ? "" : "; did you mean " + listing(alike) + "?");
}

bool is_directive(const std::string& key) {
  return key == "_target_" || key == "_recursive_" || key == "_partial_" || key == "_convert_";
}

void check_convert(const Config& node) {
  const std::string mode = lower_case(node.get<std::string>("_convert_", "none"));
  if (mode != "none" && mode != "partial" && mode != "object" && mode != "all")
    refuse_at(node["_convert_"], "expected none, partial, object or all, got '", mode, "'");
}

}  // namespace

class Instantiation {
 public:
  static Value start(Config node, const Overrides& overrides) {
    Overrides objects;
    if (!overrides.empty()) {
      if (!node.is_map()) refuse_at(node, "overrides need a map to go into");
      node.set_struct(false);
    }
    // Plain data goes into the tree, where interpolations see it.
    for (const auto& [path, value] : overrides) {
      const bool is_plain = !value.object_ && value.children_.empty();
      if (is_plain) {
        const bool merges = value.config_.is_map() && node.contains(path) && node[path].is_map();
        Config changed = merges ? node[path].resolved() : value.config_;
        if (merges) changed.merge(value.config_);
        node.set(path, changed);
        continue;
      }
      if (split_path(path).size() != 1 || !node.contains("_target_"))
        refuse_at(node, "the override '", path, "' is an object, so it must be an argument of this _target_");
      objects.emplace(path, value);
      if (node.contains(path)) node.apply_override('~' + path);
    }
    Resolver().expand(node,
                      true);  // Refuses a broken, circular or explosive config before anything is built.
    return build(node, objects);
  }

 private:
  static Value build(const Config& node, const Overrides& objects = {}) {
    if (!node.is_map() && !node.is_list()) return node;
    const bool has_target = node.contains("_target_");
    const bool recursive = node.get("_recursive_", true);
    const bool partial = node.get("_partial_", false);
    check_convert(node);
    if (partial && !has_target) refuse_at(node["_partial_"], "there is no _target_ beside it");
    const Factory factory = has_target ? factory_for(node["_target_"]) : nullptr;

    Value plain(node);
    Overrides arguments = objects;
    const std::vector<std::string> keys = node.keys();
    const std::vector<Config> values = node.values();
    for (std::size_t i = 0; i < keys.size(); ++i) {
      Value child = recursive ? build(values[i]) : Value(values[i]);
      if (!has_target)
        plain.children_.push_back(std::move(child));
      else if (!is_directive(keys[i]))
        arguments.emplace(keys[i], std::move(child));
    }
    if (!has_target) return plain;
    if (!partial) return call(factory, node, arguments);
    return made_from(node, Partial([factory, node, arguments](Overrides more) {
                       more.insert(arguments.begin(), arguments.end());
                       return call(factory, node, more);
                     }));
  }

  static Value made_from(const Config& node, Value value) {
    if (value.object_) value.config_ = node;
    return value;
  }

  static Value call(const Factory& factory, const Config& node, const Overrides& values) {
    Arguments arguments(node, values);
    Value made = run(factory, arguments);
    for (const auto& [name, value] : values) {
      if (arguments.asked_.contains(name)) continue;
      throw ConfigError(concat(node.where(name), ": ", node.get<std::string>("_target_"),
                               " has no such argument; it takes ", listing(arguments.asked_, 32)));
    }
    return made_from(node, std::move(made));
  }

  static Value run(const Factory& factory, Arguments& arguments) try {
    return factory(arguments);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const ConfigError&) {
    throw;
  } catch (const std::exception& error) {
    refuse_at(arguments.node_, error.what());
  }
};

const Value* Arguments::find(const std::string& name) {
  asked_.insert(name);
  const auto found = values_.find(name);
  return found != values_.end() ? &found->second : nullptr;
}

const Value& Arguments::required(const std::string& name) {
  if (const Value* value = find(name)) return *value;
  std::vector<std::string> given;
  for (const auto& entry : values_) given.push_back(entry.first);
  refuse_at(node_, node_.get<std::string>("_target_"), " needs '", name, "'; it was given ",
            listing(given, 32));
}

void register_target(const std::string& name, Factory factory) {
  check(name.find('.') != std::string::npos && factory != nullptr,
        "register_target: expected a factory, and a name with a dot such as my.Net, got '", name, "'");
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  check(registry.targets.emplace(name, std::move(factory)).second, "register_target: '", name,
        "' is registered already");
}

std::vector<std::string> registered_targets() {
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  std::vector<std::string> names;
  for (const auto& entry : registry.targets) names.push_back(entry.first);
  return names;
}

Value instantiate(const Config& config, const Overrides& overrides) {
  return Instantiation::start(config, overrides);
}

}  // namespace halftape::config
