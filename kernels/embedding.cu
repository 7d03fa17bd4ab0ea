#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

namespace halftape::kernels {
namespace {

constexpr int strip_columns = 4 * warp_size;
constexpr int row_classes = 256;

__global__ void gather_rows(const EmbeddingSpec spec, BadIndex* bad_index) {
  for (std::int64_t i = warp_index(); i < spec.count; i += warp_count()) {
    const std::int64_t index = spec.indices.as<std::int64_t>()[i];
    const std::int64_t row = spec.row_for(i);
    if (row < 0 && index >= 0 && index < spec.table_rows) continue;  // It is in another slice.
    if (row < 0 && lane() == 0) report(bad_index, BadIndex::embedding, index, spec.table_rows);
    for (std::int64_t column = 4 * lane(); column < spec.width; column += strip_columns) {
      const std::int64_t count = spec.width - column;
      store(load<4>(spec.table, row * spec.width + column, row < 0 ? 0 : count), spec.rows,
            i * spec.width + column, count);
    }
  }
}

/// A warp owns a strip of columns in every table row of one class, and scans all the indices for those rows.
/// So each element is summed by one thread, in the order of the indices, without sorting them. A common token
/// makes that a long chain, so its gradients are fetched several at a time and its sum stays in registers.
__global__ void scatter_rows_in_order(const EmbeddingSpec spec, std::int64_t strips) {
  constexpr int at_once = 8;
  const auto row_at = [&](std::int64_t i) { return i < spec.count ? spec.row_for(i) : -1; };
  for (std::int64_t task = warp_index(); task < strips * row_classes; task += warp_count()) {
    const std::int64_t column = task / row_classes * strip_columns + 4 * lane();
    const std::int64_t count = spec.width - column;
    std::int64_t held_row = -1;
    Pack<4> sums{};
    const auto hold = [&](std::int64_t row) {
      if (held_row >= 0) store(sums, spec.table, held_row * spec.width + column, count);
      if (row >= 0) sums = load<4>(spec.table, row * spec.width + column, count);
      held_row = row;
    };

    std::int64_t upcoming = row_at(lane());
    for (std::int64_t first = 0; first < spec.count; first += warp_size) {
      const std::int64_t seen = upcoming;
      upcoming = row_at(first + warp_size + lane());
      unsigned mine = __ballot_sync(all_lanes, seen >= 0 && seen % row_classes == task % row_classes);
      while (mine != 0) {
        unsigned ahead = mine;
        auto grads = make_pack<at_once>([&](int) {
          const int source = __ffs(static_cast<int>(ahead)) - 1;
          ahead &= ahead - 1;
          return source < 0 ? Pack<4>{} : load<4>(spec.rows, (first + source) * spec.width + column, count);
        });
#pragma unroll 1
        for (; mine != ahead; mine &= mine - 1) {
          const std::int64_t row = __shfl_sync(all_lanes, seen, __ffs(static_cast<int>(mine)) - 1);
          if (row != held_row) hold(row);
          sums = make_pack<4>([&](int i) { return sums[i] + grads[0][i]; });
#pragma unroll
          for (int i = 1; i < at_once; ++i) grads[i - 1] = grads[i];
        }
      }
    }
    hold(-1);
  }
}

__global__ void scatter_rows_atomically(const EmbeddingSpec spec) {
  for (std::int64_t i = warp_index(); i < spec.count; i += warp_count()) {
    const std::int64_t row = spec.row_for(i);
    for (std::int64_t column = lane(); row >= 0 && column < spec.width; column += warp_size) {
      atomicAdd(spec.table.as<float>() + row * spec.width + column,
                load_one<float>(spec.rows, i * spec.width + column));
    }
  }
}

}  // namespace

void launch(const Queue& queue, const EmbeddingSpec& spec) {
  start("embedding", gather_rows, queue, warp_for_each(spec.count), spec, queue.bad_index);
}

void launch(const Queue& queue, const EmbeddingGradSpec& spec, bool in_order) {
  if (!in_order)
    return start("embedding's gradient", scatter_rows_atomically, queue, warp_for_each(spec.count), spec);
  const std::int64_t strips = ceil_div(spec.width, strip_columns);
  start("embedding's gradient", scatter_rows_in_order, queue, warp_for_each(strips * row_classes), spec,
        strips);
}

}  // namespace halftape::kernels
