#pragma once

#include "backend/math/cells.h"
#include "backend/specs.h"

namespace halftape {

/// A map with several outputs. Each operand is [rows, width] with contiguous rows, and an output may be an
/// input.
struct CellSpec {
  struct Operands {
    std::array<Matrix, cell::GruGrad::inputs> in;
    std::array<Matrix, cell::GruGrad::outputs> out;
    std::int64_t rows = 0;
    std::int64_t width = 0;
  };

  cell::Function function;
  Operands operands;
};
HT_PRIMITIVE(CellSpec);

}  // namespace halftape
