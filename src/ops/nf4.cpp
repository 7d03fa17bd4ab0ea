#include <halftape/factories.h>
#include <halftape/homes.h>
#include <halftape/nf4.h>
#include <halftape/ops.h>

#include <array>
#include <cstring>
#include <numeric>

#include "backend/arrays.h"
#include "backend/math/dynamic_map.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"
#include "ops/tables.h"

namespace halftape {
namespace {

/// Quantiles of the normal distribution, scaled to [-1, 1], with an exact zero.
constexpr std::array<float, Nf4Layout::level_count> nf4_levels{
    -1.0f,      -0.6961928f, -0.52507305f, -0.3949175f, -0.28444138f, -0.18477343f, -0.091050036f, 0.0f,
    0.0795803f, 0.1609302f,  0.2461123f,   0.33791524f, 0.44070983f,  0.562617f,    0.72295684f,   1.0f};

/// The values' levels and then the scales', as bytes.
Tensor nf4_tables(Device device) {
  std::vector<float> levels(nf4_levels.begin(), nf4_levels.end());
  levels.reserve(Nf4Layout::level_count + Nf4Layout::scale_level_count);
  for (int code = 0; code < Nf4Layout::scale_level_count; ++code)
    levels.push_back(math::DynamicMap{}.level(code));
  std::vector<std::uint8_t> bytes(levels.size() * sizeof(float));
  std::memcpy(bytes.data(), levels.data(), bytes.size());
  return from_vector(bytes, {std::ssize(bytes)}, {.device = device});
}

Nf4Layout nf4_layout(const Shape& shape) {
  check(shape.size() == 2 && shape[0] > 0 && shape[1] > 0, "Nf4Matrix: expected a matrix with values, got ",
        shape);
  return {shape.numel()};
}

Tensor encode_nf4(const Shape& shape, Device device, const Nf4Matrix::Rows& rows) {
  constexpr std::int64_t piece_values = 1 << 19;
  const Nf4Layout layout = nf4_layout(shape);
  // The padding between the parts is defined too, so that equal matrices have equal bytes.
  Tensor bytes = zeros({layout.bytes()}, {DType::u8, device});
  slice(bytes, 0, layout.levels_at(), layout.bytes()).copy_(nf4_tables(device));
  const auto matrix = [&] { return Nf4Bytes{layout, array_of(bytes).buffer()}; };

  const Array scales = Array::empty({layout.blocks()}, DType::f32, device, MemoryCategory::workspace);
  // Blocks cross rows, and each piece must start with one.
  const std::int64_t step = round_up(ceil_div(piece_values, shape[1]),
                                     Nf4Layout::block_values / std::gcd(Nf4Layout::block_values, shape[1]));
  for_each_slice(shape[0], step, [&](std::int64_t begin, std::int64_t end) {
    const Tensor piece = rows(begin, end).detach();
    require_floating("Nf4Matrix", piece.dtype());
    const Shape expected{end - begin, shape[1]};
    check(piece.shape() == expected, "Nf4Matrix: expected rows ", expected, ", got ", piece.shape());
    const Array values = arrays::contiguous(array_of(piece.to(device)));
    run(device, Nf4EncodeSpec{matrix(), values.buffer(), scales.buffer(),
                              begin * shape[1] / Nf4Layout::block_values, values.numel()});
  });
  const Array mean = arrays::reduce(ReduceSpec::Kind::sum, scales, {0}, DType::f32,
                                    1 / static_cast<double>(layout.blocks()));
  run(device, Nf4ScalesSpec{matrix(), scales.buffer(), mean.buffer()});
  return bytes;
}

}  // namespace

Nf4Matrix::Nf4Matrix(const Tensor& matrix)
    : Nf4Matrix(matrix.shape(), matrix.device(),
                [&](std::int64_t begin, std::int64_t end) { return slice(matrix.detach(), 0, begin, end); }) {
}

Nf4Matrix::Nf4Matrix(const Shape& shape, Device device, const Rows& rows)
    : shape_(shape), bytes_(encode_nf4(shape, device, rows)) {}

Nf4Matrix::Nf4Matrix(const Shape& shape, Device device)
    : shape_(shape), bytes_(detail::empty_weight({nf4_layout(shape).bytes()}, DType::u8, device)) {}

Tensor Nf4Matrix::decode(DType dtype) const {
  require_floating("Nf4Matrix::decode", dtype);
  Op op("decode_nf4", {bytes_});
  op.depends_on(shape_, dtype);
  const auto decoded = [shape = shape_, dtype](const std::vector<Array>& bytes) {
    const Visits visits;
    Array values = Array::empty(shape, dtype, bytes[0].device(), MemoryCategory::workspace);
    run(values.device(), Nf4DecodeSpec{{{shape.numel()}, bytes[0].buffer()}, values.buffer()});
    return values;
  };
  Tensor values = op.add_output(decoded({array_of(bytes_)}));
  offer_recipe_from_weight(array_of(values), array_of(bytes_), decoded);
  return values;
}

}  // namespace halftape
