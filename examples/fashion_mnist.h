#pragma once

#include <halftape/halftape.h>
#include <zlib.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace fashion_mnist {

namespace ht = halftape;

/// Where Debian's dataset-fashion-mnist puts the files.
inline constexpr const char* default_folder = "/usr/share/datasets/fashion-mnist";

/// An IDX file's bytes, after its header.
inline ht::Tensor read_idx(const std::string& path, const ht::Shape& shape) {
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

  static Split train(const std::string& folder) { return {folder + "/train", 60000}; }
  static Split test(const std::string& folder) { return {folder + "/t10k", 10000}; }

  std::int64_t size() const { return labels.numel(); }
  /// [count, 1, 28, 28]
  ht::Tensor x(std::int64_t first, std::int64_t count) const {
    return ht::unsqueeze(ht::slice(pixels, 0, first, first + count), 1) / 128 - 0.5;
  }
  ht::Tensor y(std::int64_t first, std::int64_t count) const {
    return ht::slice(labels, 0, first, first + count);
  }

  /// The share of the images for which `classify` gives the label the highest score.
  template <class Classify>
  double accuracy(std::int64_t batch, Classify&& classify) const {
    const ht::NoGrad no_grad;
    double right = 0;
    for (std::int64_t i = 0; i < size(); i += batch) {
      const ht::Tensor guesses = ht::argmax(classify(x(i, batch)), 1);
      right += ht::sum(guesses == y(i, batch)).item<double>();
    }
    return right / static_cast<double>(size());
  }

  ht::Tensor pixels;
  ht::Tensor labels;
};

}  // namespace fashion_mnist
