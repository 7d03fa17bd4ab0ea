// Teaches a U-Net to find the discs in a noisy picture of discs and squares, and draws what it finds.
// Usage: halftape_unet [BUDGET] [PICTURE.pgm]

#include <halftape/halftape.h>

#include <fstream>
#include <iostream>
#include <memory>
#include <string>
#include <utility>

namespace ht = halftape;
namespace nn = halftape::nn;

namespace {

nn::Sequential two_convolutions(std::int64_t in, std::int64_t out) {
  const nn::Conv2dModuleOptions same_size{.padding = 1, .bias = false};
  return {nn::Conv2d(in, out, 3, same_size),  nn::GroupNorm(4, out), nn::ReLU(),
          nn::Conv2d(out, out, 3, same_size), nn::GroupNorm(4, out), nn::ReLU()};
}

class UNet : public nn::Module {
 public:
  explicit UNet(std::int64_t width) {
    down_->push_back(two_convolutions(1, width));
    for (int level = 0; level < 3; ++level)
      down_->push_back(
          nn::Sequential{nn::MaxPool2d(2), two_convolutions(width << level, 2 * width << level)});
    for (int level = 2; level >= 0; --level) {
      up_->push_back(nn::ConvTranspose2d(2 * width << level, width << level, 2, {.stride = 2}));
      merge_->push_back(two_convolutions(2 * width << level, width << level));
    }
    head_ = register_module("head", nn::Conv2d(width, 1, 1));
  }

  ht::Tensor forward(const ht::Tensor& images) override {
    ht::Tensors skips;
    ht::Tensor x = images;
    for (const auto& block : *down_) skips.push_back(x = (*block)(x));
    for (std::size_t i = 0; i < up_->size(); ++i) {
      skips.pop_back();
      x = (*merge_)[i](ht::cat({skips.back(), (*up_)[i](x)}, 1));
    }
    return (*head_)(x);
  }

 private:
  std::shared_ptr<nn::ModuleList> down_ = register_module("down", nn::ModuleList());
  std::shared_ptr<nn::ModuleList> up_ = register_module("up", nn::ModuleList());
  std::shared_ptr<nn::ModuleList> merge_ = register_module("merge", nn::ModuleList());
  std::shared_ptr<nn::Conv2d> head_;
};

/// Pictures of 64 x 64, and where their discs are.
std::pair<ht::Tensor, ht::Tensor> draw_pictures(std::int64_t count) {
  const ht::TensorOptions on_device{ht::DType::f32, ht::default_device()};
  const auto for_each_shape = [&] { return ht::rand({count, 2, 1, 1}, on_device); };
  const ht::Tensor line = ht::arange(64, on_device) / 64;
  const auto any_within = [&](const auto& distance) {
    const ht::Tensor x = line - for_each_shape();
    const ht::Tensor y = ht::unsqueeze(line, 1) - for_each_shape();
    return (ht::sum(distance(x, y) < 0.1 + 0.06 * for_each_shape(), 1, true) > 0).to(ht::DType::f32);
  };
  const ht::Tensor discs = any_within([](const auto& x, const auto& y) { return ht::sqrt(x * x + y * y); });
  const ht::Tensor squares =
      any_within([](const auto& x, const auto& y) { return ht::maximum(abs(x), abs(y)); });
  return {ht::maximum(discs, squares) + 0.25 * ht::randn(discs.shape(), on_device), discs};
}

/// Each of `rows` is a batch of pictures, which are laid side by side.
void write_picture(const std::string& path, const ht::Tensors& rows) {
  const ht::Tensor framed = ht::pad(ht::clamp(ht::cat(rows, 2), 0, 1), {1, 1}, {.value = 0.5});
  const ht::Tensor grey = (ht::cat(ht::unbind(ht::squeeze(framed, 1)), 1) * 255).to(ht::DType::u8);
  std::ofstream file(path, std::ios::binary);
  file << "P5 " << grey.size(1) << ' ' << grey.size(0) << " 255\n";
  for (const std::uint8_t pixel : grey.to_vector<std::uint8_t>()) file << pixel;
  if (!file.flush()) throw ht::Error("cannot write " + path);
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr int steps = 600;
  UNet model(8);
  model.to(ht::default_device());
  ht::optim::AdamW optimizer(model.parameters(),
                             {.lr = 5e-3, .schedule = ht::optim::warmup_cosine(20, steps)});
  const auto step = [&] {
    const auto [pictures, discs] = draw_pictures(8);
    ht::binary_cross_entropy_with_logits(model(pictures), discs).backward();
    optimizer.step();
    optimizer.zero_grad();
  };

  const std::string budget = argc > 1 ? argv[1] : ht::default_device().is_cuda() ? "64MiB" : "18MiB";
  const ht::Plan plan = ht::plan_memory(model, step, ht::parse_bytes(budget));
  std::cout << "With no plan a step needs " << ht::format_bytes(ht::dry_run(step).peak_bytes) << ".\n"
            << plan << std::endl;
  ht::apply_plan(model, plan);
  for (int i = 0; i < steps; ++i) step();

  const ht::NoGrad no_grad;
  const auto [pictures, discs] = draw_pictures(8);
  const ht::Tensor found = ht::sigmoid(model(pictures));
  const ht::Tensor overlap = ht::sum((found > 0.5) & (discs > 0)) / ht::sum((found > 0.5) | (discs > 0));
  const std::string path = argc > 2 ? argv[2] : "unet.pgm";
  write_picture(path, {pictures, discs, found});
  std::cout << path << " shows new pictures, their discs, and what the model found.\n"
            << "intersection over union " << overlap.item<double>() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
