#pragma once

#include <optional>

#include "autograd/backward.h"

namespace halftape {

/// How a view lies in its base. It is also that view's gradient function.
///
/// A slice adds its gradient to its base's in place, so a loop over slices takes linear time. It reaches
/// through the views that only it reads, as in `slice(transpose(x, 0, 1), 0, t, t + 1)`.
struct ViewGradient {
  enum class Kind { reshape, permute, slice };

  Kind kind;
  /// The new shape; the order of the dimensions; or a dimension, a beginning, an end and a step.
  Dims numbers;

  /// Nothing if the strides of `base` allow no such view.
  std::optional<Array> view_of(const Array& base) const;
  void operator()(Backward& pass) const;
};

}  // namespace halftape
