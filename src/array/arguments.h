#pragma once

#include <halftape/dtype.h>

#include <vector>

#include "array/array.h"

namespace halftape {

/// What an op or a gradient function computes from, for an `Observer` that reads values.
struct Arguments {
  /// Undefined where an optional one was left out.
  std::vector<Array> arrays = {};
  std::vector<Scalar> numbers = {};
  /// Then the first array is a copy of the target, from before the write.
  bool in_place = false;
};

}  // namespace halftape
