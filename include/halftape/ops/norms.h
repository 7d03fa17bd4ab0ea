#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <optional>

#pragma GCC visibility push(default)
namespace halftape {

struct LayerNormOptions {
  double eps = 1e-5;
  /// The result's type. Asking for the type of the matmul that follows saves a pass and an FP32 copy.
  std::optional<DType> dtype = {};
};

/// Normalises over the trailing dimensions, which must be `normalized_shape`.
Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, const LayerNormOptions& options = {});

struct AddLayerNormResult {
  Tensor sum;
  Tensor normalized;
};

/// `x + residual` and its layer norm, in one pass.
AddLayerNormResult add_layer_norm(const Tensor& x, const Tensor& residual, const Shape& normalized_shape,
                                  const Tensor& weight = {}, const Tensor& bias = {},
                                  const LayerNormOptions& options = {});

struct RmsNormOptions {
  double eps = 1e-6;
  /// The result's type, as for `layer_norm`.
  std::optional<DType> dtype = {};
};

/// Divides by the root of the mean square over the trailing dimensions, which must be `normalized_shape`.
/// The weight may have any floating type. It keeps `x`, the weight and two numbers for each row.
Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                const RmsNormOptions& options = {});

/// `x + residual` and its RMS norm, in one pass.
AddLayerNormResult add_rms_norm(const Tensor& x, const Tensor& residual, const Shape& normalized_shape,
                                const Tensor& weight = {}, const RmsNormOptions& options = {});

struct BatchNormOptions {
  /// Whether to normalise by this batch's statistics, and move the running ones towards them.
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Normalises each channel of `x` [batch, channels, ...] over all its other dimensions. The other tensors are
/// [channels], of any floating type, and training needs none of them. The running statistics are written in
/// place, once however often a checkpoint replays the call.
///
/// The result has the type of `x`, under autocast too. It keeps the weight, three numbers for each channel
/// and `x`. Outside training, only the weight's gradient needs `x`.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {}, const BatchNormOptions& options = {});

struct GroupNormOptions {
  double eps = 1e-5;
  /// The result's type, as for `layer_norm`.
  std::optional<DType> dtype = {};
};

/// Normalises each of the `num_groups` runs of channels in each row of `x` [batch, channels, ...]. The weight
/// and bias are [channels]. It keeps `x`, the weight and three numbers for each group of each row.
Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, const GroupNormOptions& options = {});

}  // namespace halftape
#pragma GCC visibility pop
