#pragma once

#include <halftape/halftape.h>

#include <cstdint>
#include <memory>

// ResNet-18, with the parameter names of timm and torchvision.

namespace resnet {

namespace ht = halftape;
namespace nn = halftape::nn;

/// Batch norm follows each, so a bias would do nothing.
inline nn::Conv2d convolution(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t stride) {
  return {in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}};
}

class BasicBlock : public nn::Module {
 public:
  BasicBlock(std::int64_t in, std::int64_t out, std::int64_t stride)
      : conv1_(register_module("conv1", convolution(in, out, 3, stride))),
        bn1_(register_module("bn1", nn::BatchNorm2d(out))),
        conv2_(register_module("conv2", convolution(out, out, 3, 1))),
        bn2_(register_module("bn2", nn::BatchNorm2d(out))) {
    if (stride == 1 && in == out) return;
    downsample_ =
        register_module("downsample", nn::Sequential{convolution(in, out, 1, stride), nn::BatchNorm2d(out)});
  }

  ht::Tensor forward(const ht::Tensor& x) override {
    ht::Tensor y = ht::relu((*bn1_)((*conv1_)(x)));
    y = (*bn2_)((*conv2_)(y));
    return ht::relu(y + (downsample_ ? (*downsample_)(x) : x));
  }

 private:
  std::shared_ptr<nn::Module> conv1_, bn1_, conv2_, bn2_, downsample_;
};

inline nn::Sequential stage(std::int64_t in, std::int64_t out, std::int64_t stride) {
  return {BasicBlock(in, out, stride), BasicBlock(out, out, 1)};
}

class ResNet18 : public nn::Module {
 public:
  explicit ResNet18(std::int64_t classes = 1000, std::int64_t width = 64)
      : conv1_(register_module("conv1", convolution(3, width, 7, 2))),
        bn1_(register_module("bn1", nn::BatchNorm2d(width))),
        layer1_(register_module("layer1", stage(width, width, 1))),
        layer2_(register_module("layer2", stage(width, 2 * width, 2))),
        layer3_(register_module("layer3", stage(2 * width, 4 * width, 2))),
        layer4_(register_module("layer4", stage(4 * width, 8 * width, 2))),
        fc_(register_module("fc", nn::Linear(8 * width, classes))) {}

  ht::Tensor forward(const ht::Tensor& images) override {
    // The stem has the largest tensors. As a part, a plan can recompute it.
    const auto stem = [this](ht::Tensor x) {
      x = (*conv1_)(x);
      x = ht::relu((*bn1_)(x));
      return ht::max_pool2d(x, 3, {.stride = 2, .padding = 1});
    };
    ht::Tensor x = part("stem", stem, images);
    for (const auto& layer : {layer1_, layer2_, layer3_, layer4_}) x = (*layer)(x);
    return (*fc_)(ht::flatten(ht::adaptive_avg_pool2d(x, 1), 1));
  }

 private:
  std::shared_ptr<nn::Module> conv1_, bn1_, layer1_, layer2_, layer3_, layer4_, fc_;
};

}  // namespace resnet
