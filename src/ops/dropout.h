#pragma once

#include <string_view>

#include "core/check.h"

namespace halftape {

inline double checked_probability(std::string_view op, double p) {
  check(p >= 0 && p <= 1, op, ": expected a dropout probability from 0 to 1, got ", p);
  return p;
}

}  // namespace halftape
