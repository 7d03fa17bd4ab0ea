#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/tensors.h"

// What reference_test.cpp checks. A case has the name of its record in tests/reference/.

namespace halftape {

struct OpCase {
  std::string name;
  std::function<Tensor(const Tensors&)> run;
  /// Finite differences mean nothing at a tie or a kink.
  bool smooth = true;
};

#define OP(expression) [](const Tensors& x) { return expression; }

std::vector<OpCase> image_cases();
std::vector<OpCase> norm_cases();
std::vector<OpCase> index_cases();
std::vector<OpCase> maths_cases();
std::vector<OpCase> shape_cases();

}  // namespace halftape
