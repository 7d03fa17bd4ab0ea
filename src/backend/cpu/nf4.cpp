#include <algorithm>
#include <array>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

constexpr std::int64_t nf4_block = Nf4Layout::block_values;

void encode_block(const Nf4EncodeSpec& spec, std::int64_t index) {
  const std::int64_t block = spec.first_block + index;
  const std::int64_t count = std::min(nf4_block, spec.count - index * nf4_block);
  std::array<float, nf4_block> values{};
  load(spec.values + index * nf4_block, count, values.data());
  float largest = 0;
  for (const float value : values) largest = fn::Maximum::apply(std::abs(value), largest);
  spec.scales.as<float>()[block] = largest;

  // Counting the midpoints below a value gives what `nearest_level` does, and it vectorises.
  const float inverse = inverse_of_scale(largest);
  const float* levels = spec.matrix.levels();
  std::array<int, nf4_block> codes{};
  for (int level = 1; level < Nf4Layout::level_count; ++level) {
    const float midpoint = (levels[level - 1] + levels[level]) / 2;
    for (int i = 0; i < nf4_block; ++i) codes[i] += values[i] * inverse > midpoint ? 1 : 0;
  }
  std::uint8_t* bytes = spec.matrix.codes() + block * nf4_block / 2;
  for (int i = 0; i < count; i += 2) bytes[i / 2] = codes[i] << 4 | codes[i + 1];
}

/// The block's 16 possible values are rounded to the output's type once, and then only looked up.
template <class Bits>
void decode_block(const Nf4DecodeSpec& spec, std::int64_t block) {
  std::array<float, Nf4Layout::level_count> scaled;
  const float scale = spec.matrix.scale(block);
  for (std::size_t i = 0; i < scaled.size(); ++i) scaled[i] = spec.matrix.levels()[i] * scale;
  std::array<Bits, Nf4Layout::level_count> choices;
  store(scaled.data(), std::ssize(scaled), {choices.data(), spec.out.dtype});

  const std::int64_t count = std::min(nf4_block, spec.matrix.count - block * nf4_block);
  const std::uint8_t* bytes = spec.matrix.codes() + block * nf4_block / 2;
  Bits* out = spec.out.as<Bits>() + block * nf4_block;
  for (std::int64_t i = 0; i < count / 2; ++i) {
    const std::uint8_t pair = bytes[i];
    out[2 * i] = choices[pair >> 4];
    out[2 * i + 1] = choices[pair & 15];
  }
  if (count % 2 != 0) out[count - 1] = choices[bytes[count / 2] >> 4];
}

}  // namespace

void run(const Nf4EncodeSpec& spec) {
  parallel_for(ceil_div(spec.count, nf4_block), nf4_block,
               [&](std::int64_t index) { encode_block(spec, index); });
}

void run(const Nf4ScalesSpec& spec) {
  const Nf4Bytes& matrix = spec.matrix;
  parallel_for(matrix.groups(), Nf4Layout::group_blocks, [&](std::int64_t group) {
    const float mean = *spec.mean.as<float>();
    const float* scales = spec.scales.as<float>();
    const std::int64_t first = group * Nf4Layout::group_blocks;
    const std::int64_t last = std::min(first + Nf4Layout::group_blocks, matrix.blocks());
    float largest = 0;
    for (std::int64_t i = first; i < last; ++i)
      largest = fn::Maximum::apply(std::abs(scales[i] - mean), largest);
    const float inverse = inverse_of_scale(largest);
    for (std::int64_t i = first; i < last; ++i) {
      matrix.scale_codes()[i] =
          nearest_level(matrix.scale_levels(), Nf4Layout::scale_level_count, (scales[i] - mean) * inverse);
    }
    matrix.group_scales()[group] = largest;
    if (group == 0) matrix.mean() = mean;
  });
}

void run(const Nf4DecodeSpec& spec) {
  const auto decode = [&]<class Bits>(Bits) {
    parallel_for(spec.matrix.blocks(), nf4_block,
                 [&](std::int64_t block) { decode_block<Bits>(spec, block); });
  };
  if (is_half(spec.out.dtype)) return decode(std::uint16_t{});
  with_real_type(spec.out.dtype, decode);
}

}  // namespace halftape::cpu
