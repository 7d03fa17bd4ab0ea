#pragma once

#include <algorithm>
#include <bitset>
#include <string_view>
#include <utility>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/check.h"

namespace halftape {

/// Which dimensions of a shape are reduced, and the shapes that follow.
struct Reduced {
  /// No `asked` dimensions means all. A tensor with none may be reduced over dimension 0 or -1.
  Reduced(std::string_view op, const Shape& shape, const Dims& asked, bool keepdim) : kept(shape) {
    std::bitset<max_rank> chosen;
    for (const std::int64_t given : asked) {
      const int dim = wrap_dim(op, given, std::max(shape.size(), 1));
      check(!chosen[dim], op, ": dimension ", dim, " appears twice in ", asked);
      chosen.set(dim);
    }
    for (int dim = 0; dim < shape.size(); ++dim) {
      const bool reduced = asked.empty() || chosen[dim];
      if (reduced) {
        dims.push_back(dim);
        count *= std::exchange(kept[dim], 1);
      }
      if (!reduced || keepdim) result.push_back(kept[dim]);
    }
  }

  Array apply(ReduceSpec::Kind kind, const Tensor& x, DType dtype, double scale = 1) const {
    return arrays::reshape(arrays::reduce(kind, array_of(x), dims, dtype, scale), result);
  }

  Dims dims;
  Shape kept;  ///< With the reduced sizes set to 1.
  Shape result;
  std::int64_t count = 1;
};

}  // namespace halftape
