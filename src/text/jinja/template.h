#pragma once

#include <ctime>
#include <memory>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

// The part of Jinja that chat templates use, set up as transformers sets it up.

namespace halftape::jinja {

struct Syntax;

struct Inputs {
  std::vector<std::pair<std::string, Value>> variables;
  /// For `strftime_now`.
  std::tm now = {};
  /// Roughly the variables' size, by which the limits grow.
  std::size_t bytes = 0;
};

/// A parsed template, which any number of threads may render. An error gives `name` and the line.
class Template {
 public:
  Template(std::string_view source, std::string name);

  Text render(const Inputs& inputs) const;

 private:
  std::string name_;
  std::shared_ptr<const Syntax> syntax_;
};

/// Keeps the order of keys. Strings and keys get `origin`, if there is one. `name` is for messages.
Value from_json(std::string_view json, std::optional<Origin> origin, std::string_view name);

}  // namespace halftape::jinja
