#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <optional>

#pragma GCC visibility push(default)
namespace halftape {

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
