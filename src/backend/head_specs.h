#pragma once

#include <cmath>
#include <cstdint>

#include "array/buffer.h"
#include "backend/math/functors.h"
#include "backend/primitive.h"

// Cross-entropy for logits that come a slice of classes at a time.

namespace halftape {

/// A row's softmax over the slices so far. The target is kept apart, so that 1 - p stays exact as p nears 1.
template <class T>
struct RunningSoftmax {
  static constexpr std::int64_t size = 3;

  /// What the other classes' logits are measured from.
  HT_HOST_DEVICE T shift() const { return math::softmax_shift(peak); }

  /// Takes in the sum of exp(logit - `slice_shift`) over a slice. Returns the factor on all earlier terms.
  HT_HOST_DEVICE T add(T slice_shift, T slice_total) {
    if (slice_total == 0) return 1;
    const T earlier_peak = peak;
    peak = fn::Maximum::apply(peak, slice_shift);
    const T kept = peak == earlier_peak ? T(1) : math::exp(earlier_peak - peak);
    others = others * kept + slice_total * math::exp(slice_shift - peak);
    return kept;
  }

  // These hold after the last slice.

  HT_HOST_DEVICE T top() const { return math::softmax_shift(fn::Maximum::apply(peak, target_logit)); }
  HT_HOST_DEVICE T total() const {
    return others * math::exp(peak - top()) + math::exp(target_logit - top());
  }
  HT_HOST_DEVICE T loss() const { return top() - target_logit + std::log(total()); }
  /// Turns exp(logit - `shift()`) into a probability.
  HT_HOST_DEVICE T normalizer() const { return math::exp(peak - top()) / total(); }

  /// Of the classes other than the target: their largest logit, and the sum of exp(logit - `peak`).
  T peak = -math::infinity<T>;
  T others = 0;
  T target_logit = 0;
};

/// The logits of some rows for a run of classes. A row with the ignored label has loss 0 and gradient 0.
struct ClassSlice {
  Buffer logits;  ///< [rows, classes], which the kernel overwrites.
  Buffer targets;
  Buffer softmaxes;  ///< A `RunningSoftmax` for each row.
  std::int64_t rows = 0;
  std::int64_t row_stride = 0;
  std::int64_t first_class = 0;
  std::int64_t classes = 0;
  std::int64_t all_classes = 0;
  std::int64_t ignore_index = 0;

  constexpr bool is_last() const { return first_class + classes == all_classes; }
  constexpr bool counts(std::int64_t target) const {
    return target != ignore_index && target >= 0 && target < all_classes;
  }
  /// -1 if the target is in another slice.
  constexpr std::int64_t column_of(std::int64_t target) const {
    return target >= first_class && target < first_class + classes ? target - first_class : -1;
  }
};

/// Adds a slice to each row's softmax. The last slice writes the losses.
///
/// With `grad_x`, which starts as zeros, it also rescales that sum and turns the logits into weights. The
/// caller then adds logits x `table` to it. After the last slice it is `factor` times each loss's gradient.
struct SliceLossSpec {
  ClassSlice slice;
  Buffer losses;
  Buffer grad_x = {};       ///< Optional: [rows, width], in the compute type.
  Buffer table = {};        ///< The slice of the weight: [classes, width].
  Buffer target_rows = {};  ///< [rows, width]: each target's row of the weight, from its slice to the last.
  std::int64_t width = 0;
  float factor = 1;
};
HT_PRIMITIVE(SliceLossSpec);

/// Turns the logits into row weight * (softmax - one-hot), given each row's whole softmax.
struct SliceLossGradSpec {
  ClassSlice slice;
  Buffer row_weights;  ///< In the compute type.
  std::int64_t row_weight_stride = 0;
};
HT_PRIMITIVE(SliceLossGradSpec);

}  // namespace halftape
