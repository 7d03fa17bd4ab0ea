#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

namespace halftape::kernels {
namespace {

constexpr int pack_width = reduce_block_columns / warp_size;
constexpr int block_warps = default_block / warp_size;

/// A spec whose length is cut into pieces.
struct Pieces : ReduceSpec {
  std::int64_t pieces = 1;
  std::int64_t piece_length = 0;

  __device__ std::int64_t begin(std::int64_t piece) const { return piece % pieces * piece_length; }
  __device__ std::int64_t end(std::int64_t piece) const {
    return std::min(begin(piece) + piece_length, length);
  }

  /// Padded with the identity.
  template <class T, class Combine>
  __device__ __forceinline__ Pack<pack_width, T> read(std::int64_t at, std::int64_t count) const {
    const T identity = Combine::template identity<T>();
    if constexpr (std::is_same_v<Combine, Sum>) {
      return load<pack_width, T>(in, at, count, identity);
    } else {
      const Pack<pack_width, T> values = load<pack_width, T>(in, at, count, ordered(identity));
      return make_pack<pack_width>([&](int i) { return ordered(values[i]); });
    }
  }

  template <class T>
  __device__ T result(T total) const {
    if constexpr (std::is_floating_point_v<T>)
      return ordered(total) * static_cast<T>(scale);
    else
      return ordered(total);
  }
};

/// For inner == 1: a block takes a piece of a row.
template <class T, class Combine>
__global__ void reduce_rows(const Pieces spec) {
  const Combine combine;
  for (std::int64_t piece = block_index(); piece < spec.outer * spec.pieces; piece += block_count()) {
    const std::int64_t row = piece / spec.pieces * spec.length;
    const std::int64_t end = spec.end(piece);
    T total = Combine::template identity<T>();
    for (std::int64_t i = spec.begin(piece) + thread_in_block() * pack_width; i < end;
         i += block_size() * pack_width) {
      total = combine(total, fold(spec.read<T, Combine>(row + i, end - i), combine));
    }
    total = block_reduce(total, combine);
    if (thread_in_block() == 0) store_one(spec.result(total), spec.out, piece);
  }
}

/// Lanes lie across the columns, so that loads coalesce, and a block's warps share the rows of a piece.
template <class T, class Combine>
__global__ void reduce_columns(const Pieces spec, std::int64_t strips) {
  __shared__ std::array<Vector<T, pack_width>, default_block> of_thread;
  const Combine combine;
  const auto merge = [&](const Pack<pack_width, T>& a, const Pack<pack_width, T>& b) {
    return make_pack<pack_width>([&](int i) { return combine(a[i], b[i]); });
  };
  for (std::int64_t task = block_index(); task < spec.outer * spec.pieces * strips; task += block_count()) {
    const std::int64_t piece = task / strips;
    const std::int64_t column = task % strips * reduce_block_columns + lane() * pack_width;
    const std::int64_t first = piece / spec.pieces * spec.length * spec.inner + column;
    const std::int64_t end = column < spec.inner ? spec.end(piece) : 0;
    auto totals = make_pack<pack_width>([](int) { return Combine::template identity<T>(); });
    for (std::int64_t row = spec.begin(piece) + warp_in_block(); row < end; row += block_warps) {
      totals = merge(totals, spec.read<T, Combine>(first + row * spec.inner, spec.inner - column));
    }
    of_thread[thread_in_block()] = {totals};
    __syncthreads();
    if (warp_in_block() == 0) {
      for (int warp = 1; warp < block_warps; ++warp)
        totals = merge(totals, of_thread[warp * warp_size + lane()].elements);
      store(make_pack<pack_width>([&](int i) { return spec.result(totals[i]); }), spec.out,
            piece * spec.inner + column, spec.inner - column);
    }
    __syncthreads();  // The next task overwrites of_thread.
  }
}

/// A warp takes each output.
template <class T>
__global__ void argmax(const ReduceSpec spec) {
  for (std::int64_t output = warp_index(); output < spec.outer * spec.inner; output += warp_count()) {
    const std::int64_t first = output / spec.inner * spec.length * spec.inner + output % spec.inner;
    T best = spec.ordered(load_one<T>(spec.in, first));
    std::int64_t best_index = 0;
    const auto consider = [&](T value, std::int64_t index) {
      if (!math::beats(value, index, best, best_index)) return;
      best = value;
      best_index = index;
    };
    for (std::int64_t i = lane(); i < spec.length; i += warp_size)
      consider(spec.ordered(load_one<T>(spec.in, first + i * spec.inner)), i);
    for (int distance = warp_size / 2; distance > 0; distance /= 2) {
      const T other = __shfl_xor_sync(all_lanes, best, distance);
      consider(other, __shfl_xor_sync(all_lanes, best_index, distance));
    }
    if (lane() == 0) spec.out.as<std::int64_t>()[output] = best_index;
  }
}

template <class T, class Combine>
void start_pieces(const Queue& queue, const Pieces& spec) {
  if (spec.inner == 1) {
    return start("a reduction", reduce_rows<T, Combine>, queue,
                 block_for_each_row(spec.outer * spec.pieces, spec.piece_length), spec);
  }
  const std::int64_t strips = ceil_div(spec.inner, reduce_block_columns);
  start("a reduction", reduce_columns<T, Combine>, queue, {spec.outer * spec.pieces * strips}, spec, strips);
}

template <class T>
void start_reduce(const Queue& queue, const Pieces& spec) {
  if (spec.kind == ReduceSpec::Kind::sum) return start_pieces<T, Sum>(queue, spec);
  if (!spec.gives_indices()) return start_pieces<T, Max>(queue, spec);
  start("argmax", argmax<T>, queue, warp_for_each(spec.outer * spec.inner), spec);
}

}  // namespace

void launch(const Queue& queue, const ReduceSpec& spec, std::int64_t pieces) {
  const Pieces cut{spec, pieces, round_up(ceil_div(spec.length, pieces), pack_width)};
  if (is_floating(spec.in.dtype)) return start_reduce<float>(queue, cut);
  start_reduce<std::int64_t>(queue, cut);
}

}  // namespace halftape::kernels
