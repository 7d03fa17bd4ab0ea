#pragma once

#include <halftape/random.h>
#include <halftape/tensor.h>

#include <cstdint>
#include <optional>

#pragma GCC visibility push(default)
namespace halftape {

// Elementwise ops broadcast and promote types as PyTorch does.

Tensor add(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor mul(const TensorOrScalar& a, const TensorOrScalar& b);
/// True division: integers give `f32`.
Tensor div(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor pow(const TensorOrScalar& base, const TensorOrScalar& exponent);
Tensor maximum(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor minimum(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b);

Tensor eq(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor ne(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor lt(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor le(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor gt(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor ge(const TensorOrScalar& a, const TensorOrScalar& b);

Tensor neg(const Tensor& x);
Tensor abs(const Tensor& x);
/// -1, 0 or 1, and 0 for NaN.
Tensor sign(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor silu(const Tensor& x);

enum class GeluApproximation { none, tanh };
Tensor gelu(const Tensor& x, GeluApproximation approximation = GeluApproximation::none);
/// `silu(gate) * up` for tensors of one shape, rounded once. It keeps only its inputs.
Tensor swiglu(const Tensor& gate, const Tensor& up);

inline Tensor operator-(const Tensor& x) { return neg(x); }
inline Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b) { return add(a, b); }
inline Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b) { return sub(a, b); }
inline Tensor operator*(const TensorOrScalar& a, const TensorOrScalar& b) { return mul(a, b); }
inline Tensor operator/(const TensorOrScalar& a, const TensorOrScalar& b) { return div(a, b); }
inline Tensor operator==(const TensorOrScalar& a, const TensorOrScalar& b) { return eq(a, b); }
inline Tensor operator!=(const TensorOrScalar& a, const TensorOrScalar& b) { return ne(a, b); }
inline Tensor operator<(const TensorOrScalar& a, const TensorOrScalar& b) { return lt(a, b); }
inline Tensor operator<=(const TensorOrScalar& a, const TensorOrScalar& b) { return le(a, b); }
inline Tensor operator>(const TensorOrScalar& a, const TensorOrScalar& b) { return gt(a, b); }
inline Tensor operator>=(const TensorOrScalar& a, const TensorOrScalar& b) { return ge(a, b); }

inline Tensor operator!(const Tensor& x) { return eq(x, false); }
/// For boolean tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);

// Reductions add in FP32 or wider, and round once. An empty list of dimensions means all of them.

Tensor sum(const Tensor& x, std::optional<DType> dtype = {});
Tensor sum(const Tensor& x, int dim, bool keepdim = false, std::optional<DType> dtype = {});
Tensor sum(const Tensor& x, const Dims& dims, bool keepdim = false, std::optional<DType> dtype = {});
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, int dim, bool keepdim = false);
Tensor mean(const Tensor& x, const Dims& dims, bool keepdim = false);

// Without these, `{}` would mean dimension 0.
inline Tensor sum(const Tensor& x, std::initializer_list<std::int64_t> dims, bool keepdim = false,
                  std::optional<DType> dtype = {}) {
  return sum(x, Dims(dims), keepdim, dtype);
}
inline Tensor mean(const Tensor& x, std::initializer_list<std::int64_t> dims, bool keepdim = false) {
  return mean(x, Dims(dims), keepdim);
}

struct MaxResult {
  Tensor values;
  Tensor indices;
};

/// Ties share the gradient evenly.
Tensor max(const Tensor& x);
/// The first of several ties wins, and gets the gradient. NaN is larger than every number.
MaxResult max(const Tensor& x, int dim, bool keepdim = false);
/// You want `maximum`.
template <std::floating_point T>
void max(const Tensor& x, T value) = delete;
/// An index into the flattened tensor.
Tensor argmax(const Tensor& x);
Tensor argmax(const Tensor& x, int dim, bool keepdim = false);

// Views share storage with `x`.

/// One size may be -1. It copies only when the strides allow no view.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor transpose(const Tensor& x, int a, int b);
Tensor permute(const Tensor& x, const Dims& order);
/// As `x[begin:end:step]` in Python: negative bounds count from the end, and all are clamped.
Tensor slice(const Tensor& x, int dim, std::int64_t begin, std::int64_t end, std::int64_t step = 1);
Tensor expand(const Tensor& x, const Shape& shape);
Tensor squeeze(const Tensor& x, int dim);
Tensor unsqueeze(const Tensor& x, int dim);
/// Merges the dimensions from `start_dim` to `end_dim`, both included.
Tensor flatten(const Tensor& x, int start_dim = 0, int end_dim = -1);

Tensor cat(const Tensors& tensors, int dim = 0);

/// PyTorch's rules: vectors, matrices, and batches that broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);
/// `x [..., in]` times the transpose of `weight [out, in]`, plus `bias [out]`. An FP32 `x` may meet a
/// module's frozen half-precision weights, which are widened only as they are read.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
/// `residual + linear(x, weight, bias)` in one matmul, so the product is not rounded before the sum.
Tensor add_linear(const Tensor& residual, const Tensor& x, const Tensor& weight, const Tensor& bias = {});
/// The rows of `weight [count, width]` that `indices` (`i64`, `i32` or `u8`) name.
Tensor embedding(const Tensor& indices, const Tensor& weight);

/// A height and a width, or one number for both.
struct Size2d {
  Size2d(std::int64_t both) : height(both), width(both) {}
  Size2d(std::int64_t rows, std::int64_t columns) : height(rows), width(columns) {}

  std::int64_t height;
  std::int64_t width;
};

struct Conv2dOptions {
  Size2d stride = 1;
  /// Zeros on each side.
  Size2d padding = 0;
  /// Caps the unfolded windows that exist at once, down to those that touch one row of the input.
  std::size_t workspace_bytes = std::size_t{16} << 20;
};

/// `x [batch, in, height, width]` with `weight [out, in, height, width]`, plus `bias [out]`. Here and in
/// pooling, the batch dimension may be left out.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

struct Pool2dOptions {
  /// By default the kernel's size.
  std::optional<Size2d> stride = {};
  /// At most half the kernel.
  Size2d padding = 0;
};

/// The first of several ties gets the gradient.
Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options = {});
/// Padding counts as zeros.
Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options = {});

Tensor softmax(const Tensor& x, int dim, std::optional<DType> dtype = {});
Tensor log_softmax(const Tensor& x, int dim, std::optional<DType> dtype = {});
/// Keeps no mask: backward draws the same random numbers again.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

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

/// In each head of `x [batch, length, heads, size]`, turns elements i and i + size / 2 by the angle
/// `position * frequencies[i]`, and multiplies them by `scale`. `positions` are integers, `[length]` or
/// `[batch, length]`, and `frequencies` are `f32 [size / 2]`; only these two are kept. Whatever autocast
/// says, the arithmetic is FP32 (FP64 for FP64) and the result has the type of `x`.
Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const Tensor& frequencies,
                        double scale = 1);

struct AttentionOptions {
  /// Broadcasts to `[..., queries, keys]`. Boolean: true where a query may attend. Floating: added to the
  /// scores; it gets no gradient. A query with no key left gives zeros.
  Tensor attn_mask = {};
  double dropout_p = 0;
  /// Query i sees keys 0 to i. It may be combined with a mask.
  bool is_causal = false;
  /// By default 1 / sqrt(head size).
  std::optional<double> scale = {};
  /// Key and value may have fewer heads, in dimension -3, than the query. Each serves a run of its heads.
  bool enable_gqa = false;
  /// With `is_causal`: a query sees at most this many keys, of which its own is the last.
  std::optional<std::int64_t> window = {};
  /// With `is_causal`: `i32 [batch, queries]`, each query's position in its own document. It sees only that
  /// many keys before its own.
  Tensor document_positions = {};
  /// For `is_causal`, query i stands at key i + `query_offset`, as after that many cached keys.
  std::int64_t query_offset = 0;
};

/// `softmax(scale * query key^T) value` for `[..., length, head size]` inputs, never storing the scores.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

// Losses are FP32 whatever their inputs (FP64 for FP64 inputs).

enum class Reduction { none, mean, sum };

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);

inline constexpr std::int64_t default_ignore_index = -100;

struct CrossEntropyOptions {
  std::int64_t ignore_index = default_ignore_index;
  /// The mean is over the targets that count, and is 0 when none does.
  Reduction reduction = Reduction::mean;
};

/// `logits [..., classes]` against integer `targets [...]`. The classes are always the last dimension.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options = {});

/// How many targets are not `ignore_index`, as an `i64` on their device.
Tensor count_targets(const Tensor& targets, std::int64_t ignore_index = default_ignore_index);

struct LinearCrossEntropyOptions {
  Tensor bias = {};
  std::int64_t ignore_index = default_ignore_index;
  Reduction reduction = Reduction::mean;
  /// How many rows of logits exist at once. By default it follows from the number of classes.
  std::optional<std::int64_t> chunk_rows = {};
  /// How many rows of the weight are used at once. By default all, unless the weight is large.
  std::optional<std::int64_t> slice_classes = {};
};

/// `cross_entropy(linear(x, weight, bias), targets)` without ever holding all the logits.
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                            const LinearCrossEntropyOptions& options = {});

}  // namespace halftape
#pragma GCC visibility pop
