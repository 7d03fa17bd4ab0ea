#pragma once

#include <halftape/nn/module.h>
#include <halftape/ops.h>

#include <cstdint>
#include <optional>

// Norms over the channels of [batch, channels, ...].

#pragma GCC visibility push(default)
namespace halftape::nn {

struct BatchNormModuleOptions {
  double eps = 1e-5;
  /// With none, the running statistics are the plain average of all batches so far.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  /// Without running statistics, evaluation too uses those of its batch.
  bool track_running_stats = true;
};

/// What `BatchNorm1d` and `BatchNorm2d` share. A tensor that the options leave out is undefined.
class BatchNorm : public Module {
 public:
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }
  const Tensor& running_mean() const { return running_mean_; }
  const Tensor& running_var() const { return running_var_; }
  const Tensor& num_batches_tracked() const { return num_batches_tracked_; }
  void reset_running_stats() const;

 protected:
  BatchNorm(std::int64_t num_features, const BatchNormModuleOptions& options);
  Tensor normalize(const Tensor& x) const;

 private:
  BatchNormModuleOptions options_;
  Tensor weight_;
  Tensor bias_;
  Tensor running_mean_;
  Tensor running_var_;
  Tensor num_batches_tracked_;
};

/// For [batch, channels] or [batch, channels, length].
class BatchNorm1d : public BatchNorm {
 public:
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormModuleOptions& options = {})
      : BatchNorm(num_features, options) {}
  Tensor forward(const Tensor& x) override;
};

/// For [batch, channels, height, width].
class BatchNorm2d : public BatchNorm {
 public:
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormModuleOptions& options = {})
      : BatchNorm(num_features, options) {}
  Tensor forward(const Tensor& x) override;
};

struct GroupNormModuleOptions {
  double eps = 1e-5;
  bool affine = true;
};

class GroupNorm : public Module {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormModuleOptions& options = {});

  Tensor forward(const Tensor& x) override;
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  std::int64_t num_groups_;
  double eps_;
  Tensor weight_;
  Tensor bias_;
};

}  // namespace halftape::nn
#pragma GCC visibility pop
