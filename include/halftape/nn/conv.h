#pragma once

#include <halftape/nn/module.h>
#include <halftape/ops.h>

#include <cstdint>

// Images are [batch, channels, height, width].

#pragma GCC visibility push(default)
namespace halftape::nn {

struct Conv2dModuleOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  bool bias = true;
  Size2d dilation = 1;
  std::int64_t groups = 1;
};

class Conv2d : public Module {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
         const Conv2dModuleOptions& options = {});

  Tensor forward(const Tensor& x) override;
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 protected:
  struct Lazy {};
  Conv2d(Lazy, std::int64_t out_channels, Size2d kernel_size, const Conv2dModuleOptions& options);
  std::int64_t groups() const { return options_.groups; }

 private:
  Conv2dModuleOptions options_;
  Tensor weight_;
  Tensor bias_;
};

struct Conv1dModuleOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  bool bias = true;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
};

/// Over [batch, channels, length].
class Conv1d : public Module {
 public:
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const Conv1dModuleOptions& options = {});

  Tensor forward(const Tensor& x) override;
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  Conv1dModuleOptions options_;
  Tensor weight_;
  Tensor bias_;
};

struct ConvTranspose2dModuleOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d output_padding = 0;
  bool bias = true;
  Size2d dilation = 1;
  std::int64_t groups = 1;
};

class ConvTranspose2d : public Module {
 public:
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
                  const ConvTranspose2dModuleOptions& options = {});

  Tensor forward(const Tensor& x) override;
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  ConvTranspose2dModuleOptions options_;
  Tensor weight_;
  Tensor bias_;
};

class MaxPool2d : public Module {
 public:
  explicit MaxPool2d(Size2d kernel_size, const Pool2dOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  Tensor forward(const Tensor& x) override { return max_pool2d(x, kernel_size_, options_); }

 private:
  Size2d kernel_size_;
  Pool2dOptions options_;
};

class AvgPool2d : public Module {
 public:
  explicit AvgPool2d(Size2d kernel_size, const Pool2dOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  Tensor forward(const Tensor& x) override { return avg_pool2d(x, kernel_size_, options_); }

 private:
  Size2d kernel_size_;
  Pool2dOptions options_;
};

class AdaptiveAvgPool2d : public Module {
 public:
  explicit AdaptiveAvgPool2d(Size2d output_size) : output_size_(output_size) {}
  Tensor forward(const Tensor& x) override { return adaptive_avg_pool2d(x, output_size_); }

 private:
  Size2d output_size_;
};

class Upsample : public Module {
 public:
  explicit Upsample(const InterpolateOptions& options) : options_(options) {}
  Tensor forward(const Tensor& x) override { return interpolate(x, options_); }

 private:
  InterpolateOptions options_;
};

class Flatten : public Module {
 public:
  explicit Flatten(int start_dim = 1, int end_dim = -1) : start_dim_(start_dim), end_dim_(end_dim) {}
  Tensor forward(const Tensor& x) override { return flatten(x, start_dim_, end_dim_); }

 private:
  int start_dim_;
  int end_dim_;
};

}  // namespace halftape::nn
#pragma GCC visibility pop
