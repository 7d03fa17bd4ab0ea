#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <optional>

#pragma GCC visibility push(default)
namespace halftape {

// Losses are FP32 whatever their inputs (FP64 for FP64 inputs).

/// `batchmean` is only for `kl_div`: the sum, divided by the size of the first dimension.
enum class Reduction { none, mean, sum, batchmean };

// These five take an input and a target of one shape.

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);
/// It keeps the sign of each difference, in two bytes.
Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);

struct HuberOptions {
  Reduction reduction = Reduction::mean;
  /// The difference at which the loss turns from quadratic to linear.
  double delta = 1;
};

/// It keeps the input and the target.
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberOptions& options = {});

struct BceWithLogitsOptions {
  /// A factor on each loss. Both weights broadcast to the input, and get no gradient.
  Tensor weight = {};
  Reduction reduction = Reduction::mean;
  /// A factor on the term for a target of 1.
  Tensor pos_weight = {};
};

/// It keeps the input, the target and the weights.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BceWithLogitsOptions& options = {});

struct KlDivOptions {
  /// The divergence of each row, averaged, is `batchmean`.
  Reduction reduction = Reduction::mean;
  /// Whether the target holds log-probabilities, as the input does.
  bool log_target = false;
};

/// An element whose target probability is 0 has no loss and no gradient. It keeps the target, and the input
/// only if the target needs a gradient.
Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options = {});

inline constexpr std::int64_t default_ignore_index = -100;

struct CrossEntropyOptions {
  std::int64_t ignore_index = default_ignore_index;
  /// The mean is over the targets that count, and is 0 when none does.
  Reduction reduction = Reduction::mean;
  /// [classes]: a factor on each class, which gets no gradient. The mean divides by the targets' weights.
  std::optional<Tensor> weight = {};
  /// The share of each target that is spread evenly over all the classes.
  double label_smoothing = 0;
};

/// `logits [..., classes]` against integer `targets [...]`. The classes are always the last dimension.
/// It keeps the logits, the targets and the weight.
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
  /// As in `cross_entropy`. Unless it is 0, all of the weight is used at once.
  double label_smoothing = 0;
};

/// `cross_entropy(linear(x, weight, bias), targets)` without ever holding all the logits.
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                            const LinearCrossEntropyOptions& options = {});

}  // namespace halftape
#pragma GCC visibility pop
