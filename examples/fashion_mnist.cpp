// Trains a small CNN of lazy layers on Fashion-MNIST in FP16, and prints its test accuracy.
// Usage: halftape_fashion_mnist [FOLDER]. The default is where Debian's dataset-fashion-mnist puts the files.

#include <halftape/halftape.h>
#include <zlib.h>

#include <iostream>
#include <memory>
#include <string>
#include <vector>

namespace ht = halftape;

namespace {

/// An IDX file's bytes, after its header.
ht::Tensor read_idx(const std::string& path, const ht::Shape& shape) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), gzclose);
  std::vector<std::uint8_t> bytes(shape.numel());
  const bool whole = file && gzseek(file.get(), 4 + 4 * shape.size(), SEEK_SET) > 0 &&
                     gzfread(bytes.data(), bytes.size(), 1, file.get()) == 1;
  if (!whole) throw ht::Error("cannot read " + path + "; install dataset-fashion-mnist, or name its folder");
  return ht::from_vector(bytes, shape, {.device = ht::default_device()});
}

struct Split {
  Split(const std::string& prefix, std::int64_t count)
      : pixels(read_idx(prefix + "-images-idx3-ubyte.gz", {count, 28, 28})),
        labels(read_idx(prefix + "-labels-idx1-ubyte.gz", {count})) {}

  ht::Tensor x(std::int64_t first, std::int64_t count) const {
    return ht::unsqueeze(ht::slice(pixels, 0, first, first + count), 1) / 128 - 0.5;
  }
  ht::Tensor y(std::int64_t first, std::int64_t count) const {
    return ht::slice(labels, 0, first, first + count);
  }

  ht::Tensor pixels;
  ht::Tensor labels;
};

double accuracy(ht::nn::Module& model, const Split& test) {
  constexpr std::int64_t batch = 500;
  const ht::NoGrad no_grad;
  const ht::Autocast amp(ht::DType::f16);
  double right = 0;
  for (std::int64_t i = 0; i < test.labels.numel(); i += batch)
    right += ht::sum(ht::argmax(model(test.x(i, batch)), 1) == test.y(i, batch)).item<double>();
  return right / static_cast<double>(test.labels.numel());
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr std::int64_t epochs = 3;
  constexpr std::int64_t batch = 100;
  const std::string folder = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const Split train(folder + "/train", 60000);
  const Split test(folder + "/t10k", 10000);

  // No layer is told the size of its input.
  namespace nn = ht::nn;
  nn::Sequential model{nn::LazyConv2d(16, 3, {.padding = 1}),
                       nn::MaxPool2d(2),
                       nn::ReLU(),
                       nn::LazyConv2d(32, 3, {.padding = 1}),
                       nn::MaxPool2d(2),
                       nn::ReLU(),
                       nn::Flatten(),
                       nn::LazyLinear(128),
                       nn::ReLU(),
                       nn::LazyLinear(10)};
  model.to(ht::default_device());
  ht::materialize_lazy_params(model, [&] { return train.x(0, 1); });

  const std::int64_t steps = epochs * train.labels.numel() / batch;
  ht::optim::AdamW optimizer(model.parameters(),
                             {.lr = 3e-3, .schedule = ht::optim::warmup_cosine(50, steps)});
  ht::LossScaler scaler;
  for (std::int64_t epoch = 1; epoch <= epochs; ++epoch) {
    const ht::Timer timer("epoch");
    for (std::int64_t i = 0; i < train.labels.numel(); i += batch) {
      ht::Tensor loss;
      {
        const ht::Autocast amp(ht::DType::f16);
        loss = ht::cross_entropy(model(train.x(i, batch)), train.y(i, batch));
      }
      scaler.scale(loss).backward();
      scaler.step(optimizer);
      scaler.update();
      optimizer.zero_grad();
    }
    std::cout << "epoch " << epoch << ": test accuracy " << accuracy(model, test) << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
