#include <variant>

#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

// Variance, log-sum-exp and norms. Each element is read once.

namespace halftape::kernels {
namespace {

using Cut = StatisticSpec::Layout;
using Partial = math::Summary<float>;

/// Only the first lane's result is of the whole warp.
template <class Statistic>
__device__ __forceinline__ Partial merge_lanes(const Statistic& statistic, Partial own) {
#pragma unroll 1
  for (int distance = warp_size / 2; distance > 0; distance /= 2) {
    const auto other = [&](float value) { return __shfl_xor_sync(all_lanes, value, distance); };
    own = statistic.merge(own, Partial{other(own.total), other(own.centre), other(own.count)});
  }
  return own;
}

template <class Statistic>
__device__ __forceinline__ void finish_piece(const Statistic& statistic, const Cut& cut, Partial summary,
                                             std::int64_t output, std::int64_t piece) {
  if (cut.pieces > 1)
    cut.partial<float>(output, piece) = summary;
  else
    store_one(statistic.result(summary), cut.out, output);
}

/// For inner == 1: a warp takes a piece of a row.
template <class Statistic>
__global__ void summarize_rows(const Statistic statistic, const Cut cut) {
  constexpr int width = 4;
  for (std::int64_t task = warp_index(); task < cut.outer * cut.pieces; task += warp_count()) {
    const std::int64_t row = task / cut.pieces;
    const std::int64_t piece = task - row * cut.pieces;
    const std::int64_t end = cut.end(piece);
    const float first =
        __shfl_sync(all_lanes, lane() == 0 ? load_one<float>(cut.in, row * cut.length) : 0, 0);
    Partial summary = statistic.template none<float>();
    for (std::int64_t at = cut.begin(piece) + lane() * width; at < end; at += warp_size * width) {
      const Pack<width> values = load<width>(cut.in, row * cut.length + at, end - at);
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (at + i < end) summary = statistic.merge(summary, statistic.one(values[i], first));
      }
    }
    summary = merge_lanes(statistic, summary);
    if (lane() == 0) finish_piece(statistic, cut, summary, row, piece);
  }
}

/// A thread takes a piece of one output. Its neighbours take the next outputs, so that loads coalesce.
template <class Statistic>
__global__ void summarize_columns(const Statistic statistic, const Cut cut) {
  constexpr int in_flight = 4;
  for (std::int64_t task = thread_index(); task < cut.outputs() * cut.pieces; task += thread_count()) {
    const std::int64_t piece = task / cut.outputs();
    const std::int64_t output = task - piece * cut.outputs();
    const std::int64_t end = cut.end(piece);
    const Buffer in = cut.in + cut.first(output);
    float first = piece > 0 ? load_one<float>(in, 0) : 0;
    Partial summary = statistic.template none<float>();
    for (std::int64_t row = cut.begin(piece); row < end; row += in_flight) {
      const Pack<in_flight> values = make_pack<in_flight>(
          [&](int i) { return row + i < end ? load_one<float>(in, (row + i) * cut.inner) : 0; });
      if (row == 0) first = values[0];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (row + i < end) summary = statistic.merge(summary, statistic.one(values[i], first));
      }
    }
    finish_piece(statistic, cut, summary, output, piece);
  }
}

/// A warp takes the pieces of an output.
template <class Statistic>
__global__ void merge_pieces(const Statistic statistic, const Cut cut) {
  for (std::int64_t output = warp_index(); output < cut.outputs(); output += warp_count()) {
    Partial summary = statistic.template none<float>();
#pragma unroll 1
    for (std::int64_t piece = lane(); piece < cut.pieces; piece += warp_size)
      summary = statistic.merge(summary, cut.partial<float>(output, piece));
    summary = merge_lanes(statistic, summary);
    if (lane() == 0) store_one(statistic.result(summary), cut.out, output);
  }
}

}  // namespace

void launch(const Queue& queue, const StatisticSpec& spec) {
  const Cut& cut = spec.layout;
  const std::int64_t tasks = cut.outputs() * cut.pieces;
  std::visit(
      [&]<class Statistic>(const Statistic& statistic) {
        if (cut.inner == 1 && cut.length >= warp_size)
          start("a statistic", summarize_rows<Statistic>, queue, warp_for_each(tasks), statistic, cut);
        else
          start("a statistic", summarize_columns<Statistic>, queue, thread_for_each(tasks), statistic, cut);
        if (cut.pieces > 1)
          start("a statistic", merge_pieces<Statistic>, queue, warp_for_each(cut.outputs()), statistic, cut);
      },
      spec.statistic);
}

}  // namespace halftape::kernels
