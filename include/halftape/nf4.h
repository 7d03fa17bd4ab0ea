#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <functional>

#pragma GCC visibility push(default)
namespace halftape {

/// A frozen matrix in about 4.13 bits a value: NF4 in blocks of 64 with double quantisation, as in
/// bitsandbytes. Copies share their bytes.
class Nf4Matrix {
 public:
  /// The rows from `begin` to `end` of a floating matrix, on any device.
  using Rows = std::function<Tensor(std::int64_t begin, std::int64_t end)>;

  /// Quantises it on its own device.
  explicit Nf4Matrix(const Tensor& matrix);
  /// Holds only a few of the rows at a time.
  Nf4Matrix(const Shape& shape, Device device, const Rows& rows);
  /// With no values yet, for a model that is about to be loaded.
  Nf4Matrix(const Shape& shape, Device device);

  const Shape& shape() const { return shape_; }
  /// All of it, as one `u8` vector: the codes, the scales' codes, the groups' scales, the mean scale, and
  /// the two tables of levels. Each part starts at a multiple of 4 bytes.
  const Tensor& bytes() const { return bytes_; }
  /// Its values. An op that needs them for backward keeps only the bytes, and decodes them again.
  Tensor decode(DType dtype = DType::f32) const;

 private:
  Shape shape_;
  Tensor bytes_;
};

}  // namespace halftape
#pragma GCC visibility pop
