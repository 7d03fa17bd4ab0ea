#pragma once

#include <halftape/config/instantiate.h>
#include <halftape/nn/transformer.h>

#include "config/refuse.h"
#include "core/text.h"

namespace halftape::config {

using Count = std::int64_t;

/// The enumerator with the position of the argument among `names`.
template <class Enum>
void read_choice(Arguments& args, const std::string& key, const std::vector<std::string>& names,
                 Enum& field) {
  const auto given = args.get<Config>(key, std::nullopt);
  if (given.is_null()) return;
  const auto found = std::ranges::find(names, lower_case(given.as<std::string>()));
  if (found == names.end()) refuse_at(given, "expected one of ", listing(names, names.size()));
  field = static_cast<Enum>(found - names.begin());
}

inline void read_activation(Arguments& args, nn::Activation& field) {
  read_choice(args, "activation", {"relu", "gelu", "gelu_tanh", "silu"}, field);
}

}  // namespace halftape::config
