#include "ops/channel_norm.h"

#include <halftape/saving.h>

#include <array>
#include <utility>
#include <vector>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"
#include "saving/checkpoint.h"

// Batch norm and group norm: each finds its own statistics, and they share the rest.

namespace halftape {
namespace {

enum ChannelNormInput { channel_x, channel_weight, channel_bias };
/// The gradient flows through statistics that were measured on the input, and not through given ones.
enum class StatisticsFrom { input, running };

void check_channel_input(std::string_view name, const Tensor& x, double eps) {
  check(x.dim() >= 2, name, ": expected an input [batch, channels, ...], got ", x.shape());
  require_floating(name, x.dtype());
  check(eps >= 0, name, ": expected an eps of 0 or more, got ", eps);
}

void check_per_channel(std::string_view name, std::string_view role, const Tensor& vector, const Tensor& x) {
  if (!vector.defined()) return;
  check(vector.shape() == Shape{x.size(1)}, name, ": expected a ", role, " [", x.size(1),
        "] for an input of shape ", x.shape(), ", got ", vector.shape());
  check(is_floating(vector.dtype()), name, ": expected a floating ", role, ", got ", vector.dtype());
  check(vector.device() == x.device(), name, ": expected all tensors on one device, got ", x.device(),
        " and ", vector.device());
}

ChannelTiles channel_tiles(const Shape& x, std::int64_t groups) {
  return {x[0], x[1], sub_shape(x, 2, x.size()).numel(), groups};
}

Array dense_or_none(const Tensor& tensor) {
  return tensor.defined() ? arrays::contiguous(array_of(tensor)) : Array();
}

/// Workspace for `count` pairs of sums.
Array empty_sums(std::int64_t count, const Array& statistics) {
  return Array::empty({count, 2}, statistics.dtype(), statistics.device(), MemoryCategory::workspace);
}

/// Runs a spec that lacks only its `partials` and `statistics`, and returns the latter.
Array find_statistics(ChannelStatisticsSpec spec, const Array& x) {
  Array statistics = Array::empty({spec.tiles.sets(), 3}, compute_dtype(x.dtype()), x.device());
  const Array partials = spec.x ? empty_sums(spec.tiles.count(), statistics) : Array();
  spec.partials = partials.buffer();
  spec.statistics = statistics.buffer();
  run(x.device(), spec);
  return statistics;
}

/// A running statistic that one kernel updates. It has no buffer if a replay must leave it alone.
class RunningStatistic {
 public:
  explicit RunningStatistic(const Tensor& tensor) {
    if (!tensor.defined() || !prepare_write(array_of(tensor))) return;
    target_ = array_of(tensor);
    dense_ = arrays::contiguous(target_);
  }

  Buffer buffer() const { return dense_.buffer_to_change(); }

  void finish(std::uint64_t cause) const {
    if (!target_.defined()) return;
    if (!target_.is_contiguous()) arrays::copy(target_, dense_);
    target_.storage().mark_written(hash_all(cause, target_.lineage()));
  }

 private:
  Array target_;
  Array dense_;
};

Array gradient_in_place_of(const Array& first, const Array& second, DType dtype, MemoryCategory category) {
  if (first.dtype() == dtype && first.try_reuse()) return first;
  return arrays::reuse_or_empty(second.defined() ? second : first, dtype, category);
}

void channel_norm_backward(Backward& pass, const ChannelTiles& tiles, StatisticsFrom source) {
  std::array<Array, 3> grads;
  {
    const Array grad = arrays::contiguous(std::exchange(pass.grad(), {}));
    const Array x = pass.saved(0);
    const Array weight = pass.saved(1);
    const Array statistics = pass.saved(2);
    for (const int input : {channel_x, channel_weight, channel_bias}) {
      if (!pass.needs(input)) continue;
      const TensorMeta& meta = pass.input(input);
      grads[input] = input == channel_x
                         ? gradient_in_place_of(grad, x, meta.dtype, pass.category(input))
                         : Array::empty(meta.shape, meta.dtype, meta.device, pass.category(input));
    }
    const bool through_statistics = source == StatisticsFrom::input && pass.needs(channel_x);
    const bool for_parameters = pass.needs(channel_weight) || pass.needs(channel_bias);
    const Array tile_sums = for_parameters ? empty_sums(tiles.count(), statistics) : Array();
    const Array tile_means = through_statistics ? empty_sums(tiles.count(), statistics) : Array();
    const Array set_means = through_statistics ? empty_sums(tiles.sets(), statistics) : Array();
    run(grad.device(), ChannelNormGradSpec{tiles, x.buffer(), statistics.buffer(), weight.buffer(),
                                           grad.buffer(), tile_sums.buffer(), tile_means.buffer(),
                                           set_means.buffer(), grads[channel_x].buffer(),
                                           grads[channel_weight].buffer(), grads[channel_bias].buffer()});
  }
  for (const int input : {channel_x, channel_weight, channel_bias}) pass.give(input, std::move(grads[input]));
}

Tensor finish_channel_norm(Op& op, const ChannelTiles& tiles, const Array& x, const Array& statistics,
                           StatisticsFrom source, const Tensor& weight, const Tensor& bias, DType dtype) {
  const auto apply = [tiles, dtype](const std::vector<Array>& parts) {
    Array out = Array::empty(parts[0].shape(), dtype, parts[0].device());
    run(out.device(), ChannelNormSpec{.tiles = tiles,
                                      .x = parts[0].buffer(),
                                      .statistics = parts[2].buffer(),
                                      .weight = parts[1].buffer(),
                                      .bias = parts[3].buffer(),
                                      .out = out.buffer()});
    return out;
  };
  const std::vector<Array> parts{x, dense_or_none(weight), statistics, dense_or_none(bias)};
  const bool keeps_x =
      op.needs_grad(channel_weight) || (source == StatisticsFrom::input && op.needs_grad(channel_x));
  const bool has_recipe = keeps_x && save_policy().recompute_norms;
  op.save_if(keeps_x, parts[0]);
  op.save(parts[1]);
  op.save(parts[2]);
  op.save_if(has_recipe, parts[3]);
  Array out = apply(parts);
  if (has_recipe) op.offer_recipe(out, apply);
  return op.finish(std::move(out),
                   [tiles, source](Backward& pass) { channel_norm_backward(pass, tiles, source); });
}

/// An input with no elements has no statistics, and gives the weight and bias gradients of 0.
Tensor finish_empty_channel_norm(Op& op, const Tensor& x, DType dtype) {
  return op.finish(Array::empty(x.shape(), dtype, x.device()), [](Backward& pass) {
    for (const int input : {channel_x, channel_weight, channel_bias}) {
      if (!pass.needs(input)) continue;
      const TensorMeta& meta = pass.input(input);
      pass.give(input, arrays::full(meta.shape, 0, meta.dtype, meta.device, pass.category(input)));
    }
  });
}

Tensor batch_norm_in_training(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                              const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                              const Tensor& batches) {
  // The running statistics are no inputs, since the result does not depend on them.
  Op op("batch_norm", {x, weight, bias});
  op.depends_on(options.training, options.eps);
  if (x.numel() == 0) return finish_empty_channel_norm(op, x, x.dtype());
  const ChannelTiles tiles = channel_tiles(x.shape(), 0);
  check(tiles.set_size() > 1, "batch_norm: expected more than one value for each channel in training, got ",
        x.shape());

  const Array in = arrays::contiguous(array_of(x));
  const RunningStatistic mean(running_mean);
  const RunningStatistic variance(running_var);
  const Array statistics = find_statistics({.tiles = tiles,
                                            .x = in.buffer(),
                                            .running_mean = mean.buffer(),
                                            .running_var = variance.buffer(),
                                            .batches = array_or_none(batches).buffer(),
                                            .momentum = options.momentum,
                                            .eps = options.eps},
                                           in);
  const std::uint64_t cause =
      hash_all(array_of(x).lineage(), options.momentum, batches.defined() ? array_of(batches).lineage() : 0);
  mean.finish(cause);
  variance.finish(cause);
  return finish_channel_norm(op, tiles, in, statistics, StatisticsFrom::input, weight, bias, x.dtype());
}

Tensor batch_norm_in_evaluation(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                                const Tensor& weight, const Tensor& bias, double eps) {
  check(running_mean.defined(),
        "batch_norm: expected a running mean and variance outside training, got none");
  Op op("batch_norm", {x, weight, bias, running_mean, running_var});
  op.depends_on(eps);
  if (x.numel() == 0) return finish_empty_channel_norm(op, x, x.dtype());
  const ChannelTiles tiles = channel_tiles(x.shape(), 0);
  const Array in = arrays::contiguous(array_of(x));
  const Array mean = dense_or_none(running_mean);
  const Array variance = dense_or_none(running_var);
  const Array statistics = find_statistics(
      {.tiles = tiles, .running_mean = mean.buffer(), .running_var = variance.buffer(), .eps = eps}, in);
  return finish_channel_norm(op, tiles, in, statistics, StatisticsFrom::running, weight, bias, x.dtype());
}

}  // namespace

Tensor batch_norm_averaging(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                            const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                            const Tensor& batches) {
  check_channel_input("batch_norm", x, options.eps);
  check_per_channel("batch_norm", "weight", weight, x);
  check_per_channel("batch_norm", "bias", bias, x);
  check_per_channel("batch_norm", "running mean", running_mean, x);
  check_per_channel("batch_norm", "running variance", running_var, x);
  check(running_mean.defined() == running_var.defined(),
        "batch_norm: expected both a running mean and a running variance, or neither");
  check(options.momentum >= 0 && options.momentum <= 1, "batch_norm: expected a momentum from 0 to 1, got ",
        options.momentum);
  for (const Tensor& running : {running_mean, running_var}) {
    if (!running.defined()) continue;
    check(!running.requires_grad(), "batch_norm: expected running statistics that require no gradient");
    check(!options.training || !array_of(running).overlaps_itself(),
          "batch_norm: cannot write running statistics to an expanded tensor");
  }
  if (options.training)
    return batch_norm_in_training(x, running_mean, running_var, weight, bias, options, batches);
  return batch_norm_in_evaluation(x, running_mean, running_var, weight, bias, options.eps);
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  return batch_norm_averaging(x, running_mean, running_var, weight, bias, options, {});
}

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight, const Tensor& bias,
                  const GroupNormOptions& options) {
  check_channel_input("group_norm", x, options.eps);
  check(num_groups > 0 && x.size(1) % num_groups == 0,
        "group_norm: expected a number of groups that divides the channels of ", x.shape(), ", got ",
        num_groups);
  check_per_channel("group_norm", "weight", weight, x);
  check_per_channel("group_norm", "bias", bias, x);
  const DType dtype = options.dtype.value_or(fp32_under_autocast(x.dtype(), x.device()));
  require_floating("group_norm", dtype);

  Op op("group_norm", {x, weight, bias});
  op.depends_on(num_groups, options.eps);
  if (x.numel() == 0) return finish_empty_channel_norm(op, x, dtype);
  const ChannelTiles tiles = channel_tiles(x.shape(), num_groups);
  const Array in = arrays::contiguous(array_of(x));
  const Array statistics = find_statistics({.tiles = tiles, .x = in.buffer(), .eps = options.eps}, in);
  return finish_channel_norm(op, tiles, in, statistics, StatisticsFrom::input, weight, bias, dtype);
}

}  // namespace halftape
