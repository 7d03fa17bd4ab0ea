#pragma once

#include "random/program.h"

namespace halftape::programs {

/// The slope of a program's loss along one random direction through all its trainable leaves, in FP64.
struct Slopes {
  double from_gradients;
  double from_differences;
  double tolerance;
};

Slopes slopes_of(const Program& program);

}  // namespace halftape::programs
