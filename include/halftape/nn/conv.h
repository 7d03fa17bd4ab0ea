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

 private:
  Conv2dModuleOptions options_;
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
