#pragma once

#include <halftape/tensor.h>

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

}  // namespace halftape
#pragma GCC visibility pop
