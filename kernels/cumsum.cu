#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

// Sums that are cut into pieces take three steps: the total of each piece, the running sums of those totals,
// and then the running sums of each piece, from the total of all that comes before it.

namespace halftape::kernels {
namespace {

struct CumsumPass : CumsumSpec {
  __device__ std::int64_t begin(std::int64_t piece) const { return piece % cuts * cut_length; }
  __device__ std::int64_t end(std::int64_t piece) const {
    return std::min(begin(piece) + cut_length, length);
  }
  __device__ bool starts_from_zero(std::int64_t piece) const { return only_totals || piece % cuts == 0; }

  std::int64_t cuts = 1;
  std::int64_t cut_length = 0;
  bool only_totals = false;
};

/// For inner == 1: a warp takes a piece, a pack for each lane at a time.
template <class T>
__global__ void cumulate_by_warps(const CumsumPass pass) {
  const Sum add;
  const std::int64_t stride = pass.backwards ? -1 : 1;
  for (std::int64_t piece = warp_index(); piece < pass.outer * pass.cuts; piece += warp_count()) {
    const std::int64_t end = pass.end(piece);
    const std::int64_t origin = pass.term(piece / pass.cuts, 0);
    T total = pass.starts_from_zero(piece) ? 0 : pass.totals.as<T>()[piece - 1];
    for (std::int64_t first = pass.begin(piece); first < end; first += 4 * warp_size) {
      const std::int64_t i = first + 4 * lane();
      Pack<4, T> sums = load<4, T>(pass.in, origin + i * stride, end - i, 0, stride);
#pragma unroll
      for (int j = 1; j < 4; ++j) sums[j] = add(sums[j - 1], sums[j]);
      T through_lane = sums[3];
#pragma unroll
      for (int distance = 1; distance < warp_size; distance *= 2) {
        const T earlier = __shfl_sync(all_lanes, through_lane, std::max(lane() - distance, 0));
        if (lane() >= distance) through_lane = add(earlier, through_lane);
      }
      const T earlier = __shfl_sync(all_lanes, through_lane, std::max(lane() - 1, 0));
      const T before = lane() == 0 ? total : add(total, earlier);
      if (!pass.only_totals)
        store(make_pack<4>([&](int j) { return add(before, sums[j]); }), pass.out, origin + i * stride,
              end - i, stride);
      total = add(total, __shfl_sync(all_lanes, through_lane, warp_size - 1));
    }
    if (pass.only_totals && lane() == 0) pass.totals.as<T>()[piece] = total;
  }
}

/// A thread takes a pack of columns down a piece. It fetches several rows at a time, to overlap their
/// latency.
template <class T>
__global__ void cumulate_by_threads(const CumsumPass pass) {
  constexpr int at_once = std::is_floating_point_v<T> ? 4 : 1;
  const std::int64_t packs = ceil_div(pass.inner, 4);
  for (std::int64_t task = thread_index(); task < pass.outer * pass.cuts * packs; task += thread_count()) {
    const std::int64_t piece = task / packs;
    const std::int64_t matrix = piece / pass.cuts;
    const std::int64_t column = task % packs * 4;
    const std::int64_t count = pass.inner - column;
    const std::int64_t end = pass.end(piece);
    Pack<4, T> sums =
        load<4, T>(pass.totals, (piece - 1) * pass.inner + column, pass.starts_from_zero(piece) ? 0 : count);
    for (std::int64_t first = pass.begin(piece); first < end; first += at_once) {
      auto rows = make_pack<at_once>([&](int i) {
        return load<4, T>(pass.in, pass.term(matrix, first + i) + column, first + i < end ? count : 0);
      });
#pragma unroll 1
      for (std::int64_t row = first; row < std::min(first + at_once, end); ++row) {
        sums = make_pack<4>([&](int j) { return Sum()(sums[j], rows[0][j]); });
        if (!pass.only_totals) store(sums, pass.out, pass.term(matrix, row) + column, count);
#pragma unroll
        for (int i = 1; i < at_once; ++i) rows[i - 1] = rows[i];
      }
    }
    if (pass.only_totals) store(sums, pass.totals, piece * pass.inner + column, count);
  }
}

template <class T>
void start_cumsum(const Queue& queue, const CumsumSpec& spec) {
  const std::int64_t pieces = spec.outer * spec.pieces();
  const auto start_pass = [&](bool only_totals) {
    const CumsumPass pass{spec, spec.pieces(), spec.piece_length(), only_totals};
    if (spec.by_warps()) return start("cumsum", cumulate_by_warps<T>, queue, warp_for_each(pieces), pass);
    start("cumsum", cumulate_by_threads<T>, queue, thread_for_each(pieces * ceil_div(spec.inner, 4)), pass);
  };
  if (spec.pieces() > 1) {
    start_pass(/*only_totals=*/true);
    CumsumSpec of_totals = spec.of_totals();
    of_totals.totals = spec.totals + pieces * spec.inner;
    start_cumsum<T>(queue, of_totals);
  }
  start_pass(/*only_totals=*/false);
}

}  // namespace

void launch(const Queue& queue, const CumsumSpec& spec) {
  if (is_floating(spec.in.dtype)) return start_cumsum<float>(queue, spec);
  start_cumsum<std::int64_t>(queue, spec);
}

}  // namespace halftape::kernels
