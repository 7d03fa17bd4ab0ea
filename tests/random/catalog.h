#pragma once

#include <string_view>
#include <vector>

#include "random/interpreter.h"

namespace halftape::programs {

class Draft;

/// Where an op has no derivative.
enum class Kink {
  none,
  at_zero,
  /// Where its two operands are equal.
  at_tie,
  /// Where any two elements are equal.
  at_repeat,
  /// Unlike the others, these are never met exactly either.
  pole_of_first,
  pole_of_second
};

enum class Arithmetic {
  rounds,
  /// Autocast makes it half.
  multiplies_matrices,
  /// It moves, picks or compares elements.
  none
};

struct CatalogOp {
  std::string_view name;
  /// Gives arguments that the op accepts.
  Arguments (*draw)(Draft&);
  Tensors (*apply)(const Call&);
  Arithmetic arithmetic = Arithmetic::rounds;
  Kink kink = Kink::none;
};

const std::vector<CatalogOp>& catalog();
const CatalogOp& op_named(std::string_view name);

}  // namespace halftape::programs
