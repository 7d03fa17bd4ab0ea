#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

namespace halftape::kernels {
namespace {

/// A warp takes a block, and each lane the two values of one byte.
__global__ void nf4_encode(const Nf4EncodeSpec spec, std::int64_t blocks) {
  static_assert(Nf4Layout::block_values == 2 * warp_size);
  for (std::int64_t index = warp_index(); index < blocks; index += warp_count()) {
    const std::int64_t block = spec.first_block + index;
    const std::int64_t at = index * Nf4Layout::block_values + 2 * lane();
    const Pack<2> values = make_pack<2>(
        [&](int i) { return at + i < spec.count ? load_one<float>(spec.values, at + i) : 0.0f; });
    const float largest = warp_reduce(Max{}(fabsf(values[0]), fabsf(values[1])), Max{});
    const float inverse = inverse_of_scale(largest);
    const auto code_of = [&](float value) {
      return nearest_level(spec.matrix.levels(), Nf4Layout::level_count, value * inverse);
    };
    if (lane() == 0) spec.scales.as<float>()[block] = largest;
    if (at < spec.count)
      spec.matrix.codes()[block * warp_size + lane()] = code_of(values[0]) << 4 | code_of(values[1]);
  }
}

/// A block of threads takes a group, and each thread one scale.
__global__ void nf4_encode_scales(const Nf4ScalesSpec spec) {
  const Nf4Bytes& matrix = spec.matrix;
  const float mean = *spec.mean.as<float>();
  if (thread_index() == 0) matrix.mean() = mean;
  for (std::int64_t group = block_index(); group < matrix.groups(); group += block_count()) {
    const std::int64_t block = group * Nf4Layout::group_blocks + thread_in_block();
    const float rest = block < matrix.blocks() ? spec.scales.as<float>()[block] - mean : 0;
    const float largest = block_reduce(fabsf(rest), Max{});
    if (thread_in_block() == 0) matrix.group_scales()[group] = largest;
    if (block >= matrix.blocks()) continue;
    matrix.scale_codes()[block] =
        nearest_level(matrix.scale_levels(), Nf4Layout::scale_level_count, rest * inverse_of_scale(largest));
  }
}

/// A thread takes a word of codes. The levels are in shared memory, where each has a bank of its own.
__global__ void nf4_decode(const Nf4DecodeSpec spec) {
  __shared__ std::array<float, Nf4Layout::level_count> levels;
  const Nf4Bytes& matrix = spec.matrix;
  if (thread_in_block() < Nf4Layout::level_count)
    levels[thread_in_block()] = matrix.levels()[thread_in_block()];
  __syncthreads();
  for (std::int64_t at = 8 * thread_index(); at < matrix.count; at += 8 * thread_count()) {
    const std::uint32_t word = matrix.data.as<std::uint32_t>()[at / 8];
    const float scale = matrix.scale(at / Nf4Layout::block_values);
    // The first code of a byte is its high half.
    store(make_pack<8>([&](int i) { return levels[word >> 4 * (i ^ 1) & 15] * scale; }), spec.out, at,
          matrix.count - at);
  }
}

}  // namespace

void launch(const Queue& queue, const Nf4EncodeSpec& spec) {
  const std::int64_t blocks = ceil_div(spec.count, Nf4Layout::block_values);
  start("NF4's encoding", nf4_encode, queue, warp_for_each(blocks), spec, blocks);
}

void launch(const Queue& queue, const Nf4ScalesSpec& spec) {
  start("NF4's scales", nf4_encode_scales, queue, {spec.matrix.groups(), Nf4Layout::group_blocks}, spec);
}

void launch(const Queue& queue, const Nf4DecodeSpec& spec) {
  start("NF4's decoding", nf4_decode, queue, thread_for_each(ceil_div(spec.matrix.count, 8)), spec);
}

}  // namespace halftape::kernels
