#include <halftape/factories.h>
#include <halftape/nn/norms.h>

#include "core/check.h"
#include "ops/channel_norm.h"

namespace halftape::nn {

BatchNorm::BatchNorm(std::int64_t num_features, const BatchNormModuleOptions& options) : options_(options) {
  if (options.affine) {
    weight_ = register_parameter("weight", ones({num_features}));
    bias_ = register_parameter("bias", zeros({num_features}));
  }
  if (!options.track_running_stats) return;
  running_mean_ = register_buffer("running_mean", zeros({num_features}));
  running_var_ = register_buffer("running_var", ones({num_features}));
  num_batches_tracked_ = register_buffer("num_batches_tracked", zeros({}, {DType::i64}));
}

void BatchNorm::reset_running_stats() const {
  if (!options_.track_running_stats) return;
  running_mean_.fill_(0);
  running_var_.fill_(1);
  num_batches_tracked_.fill_(0);
}

Tensor BatchNorm::normalize(const Tensor& x) const {
  const bool training = is_training();
  if (training && options_.track_running_stats) num_batches_tracked_.add_(1);
  return batch_norm_averaging(x, running_mean_, running_var_, weight_, bias_,
                              {.training = training || !options_.track_running_stats,
                               .momentum = options_.momentum.value_or(0),
                               .eps = options_.eps},
                              options_.momentum ? Tensor() : num_batches_tracked_);
}

Tensor BatchNorm1d::forward(const Tensor& x) {
  check(x.dim() == 2 || x.dim() == 3,
        "BatchNorm1d: expected [batch, channels] or [batch, channels, length], got ", x.shape());
  return normalize(x);
}

Tensor BatchNorm2d::forward(const Tensor& x) {
  check(x.dim() == 4, "BatchNorm2d: expected [batch, channels, height, width], got ", x.shape());
  return normalize(x);
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
                     const GroupNormModuleOptions& options)
    : num_groups_(num_groups), eps_(options.eps) {
  check(num_groups > 0 && num_channels % num_groups == 0,
        "GroupNorm: expected a number of groups that divides ", num_channels, " channels, got ", num_groups);
  if (!options.affine) return;
  weight_ = register_parameter("weight", ones({num_channels}));
  bias_ = register_parameter("bias", zeros({num_channels}));
}

Tensor GroupNorm::forward(const Tensor& x) {
  return group_norm(x, num_groups_, weight_, bias_, {.eps = eps_});
}

}  // namespace halftape::nn
