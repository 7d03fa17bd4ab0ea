#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

namespace halftape::kernels {
namespace {

constexpr int strip_columns = 4 * warp_size;
constexpr int row_classes = 256;

/// -1 for an index outside the table.
__device__ std::int64_t table_row(const EmbeddingJob& job, std::int64_t i) {
  const std::int64_t index = job.indices.as<std::int64_t>()[i];
  return index >= 0 && index < job.table_rows ? index : -1;
}

__global__ void gather_rows(const EmbeddingJob job, BadIndex* bad_index) {
  for (std::int64_t i = warp_index(); i < job.count; i += warp_count()) {
    const std::int64_t row = table_row(job, i);
    if (row < 0 && lane() == 0)
      report(bad_index, BadIndex::embedding, job.indices.as<std::int64_t>()[i], job.table_rows);
    for (std::int64_t column = 4 * lane(); column < job.width; column += strip_columns) {
      const std::int64_t count = job.width - column;
      store(load<4>(job.table, row * job.width + column, row < 0 ? 0 : count), job.rows,
            i * job.width + column, count);
    }
  }
}

/// A warp owns a strip of columns in every table row of one class, and scans all the indices for those rows.
/// So each element is summed by one thread, in the order of the indices, without sorting them. A common token
/// makes that a long chain, so its gradients are fetched several at a time and its sum stays in registers.
__global__ void scatter_rows_in_order(const EmbeddingJob job, std::int64_t strips) {
  constexpr int at_once = 8;
  const auto row_at = [&](std::int64_t i) { return i < job.count ? table_row(job, i) : -1; };
  for (std::int64_t task = warp_index(); task < strips * row_classes; task += warp_count()) {
    const std::int64_t column = task / row_classes * strip_columns + 4 * lane();
    const std::int64_t count = job.width - column;
    std::int64_t held_row = -1;
    Pack<4> sums{};
    const auto hold = [&](std::int64_t row) {
      if (held_row >= 0) store(sums, job.table, held_row * job.width + column, count);
      if (row >= 0) sums = load<4>(job.table, row * job.width + column, count);
      held_row = row;
    };

    std::int64_t upcoming = row_at(lane());
    for (std::int64_t first = 0; first < job.count; first += warp_size) {
      const std::int64_t seen = upcoming;
      upcoming = row_at(first + warp_size + lane());
      unsigned mine = __ballot_sync(all_lanes, seen >= 0 && seen % row_classes == task % row_classes);
      while (mine != 0) {
        unsigned ahead = mine;
        auto grads = make_pack<at_once>([&](int) {
          const int source = __ffs(static_cast<int>(ahead)) - 1;
          ahead &= ahead - 1;
          return source < 0 ? Pack<4>{} : load<4>(job.rows, (first + source) * job.width + column, count);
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

__global__ void scatter_rows_atomically(const EmbeddingJob job) {
  for (std::int64_t i = warp_index(); i < job.count; i += warp_count()) {
    const std::int64_t row = table_row(job, i);
    for (std::int64_t column = lane(); row >= 0 && column < job.width; column += warp_size) {
      atomicAdd(job.table.as<float>() + row * job.width + column,
                load_one<float>(job.rows, i * job.width + column));
    }
  }
}

}  // namespace

void launch(const Queue& queue, const EmbeddingJob& job) {
  start("embedding", gather_rows, queue, warp_for_each(job.count), job, queue.bad_index);
}

void launch(const Queue& queue, const EmbeddingGradJob& job, bool in_order) {
  if (!in_order)
    return start("embedding's gradient", scatter_rows_atomically, queue, warp_for_each(job.count), job);
  const std::int64_t strips = ceil_div(job.width, strip_columns);
  start("embedding's gradient", scatter_rows_in_order, queue, warp_for_each(strips * row_classes), job,
        strips);
}

}  // namespace halftape::kernels
