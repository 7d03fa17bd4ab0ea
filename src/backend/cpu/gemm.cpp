#include "backend/cpu/convert.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/tile_product.h"

namespace halftape::cpu {
namespace {

/// The taller a tile, the more rows share the cost of packing B, until its sums leave the cache.
constexpr std::int64_t max_tile_rows = 11 * band_rows;
constexpr std::int64_t column_step = 64;
/// About this many multiply-adds cost as much as touching one element in a map.
constexpr std::int64_t products_per_element = 16;

struct Tiling {
  Tiling(const GemmJob& job, std::int64_t row_cuts, std::int64_t column_cuts)
      : rows(round_up(ceil_div(job.m, row_cuts), 6)),
        columns(round_up(ceil_div(job.n, column_cuts), column_step)),
        down(ceil_div(job.m, rows)),
        across(ceil_div(job.n, columns)),
        count(job.batch * down * across) {}

  /// The busiest thread's time: its tiles' area, and their edges, which it has to pack.
  std::int64_t cost(int threads) const {
    return ceil_div(count, threads) * (rows * columns + 16 * (rows + columns));
  }

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t down;
  std::int64_t across;
  std::int64_t count;
};

/// Tiles never divide k, so the choice changes no result.
Tiling choose_tiling(const GemmJob& job) {
  const int threads = omp_get_max_threads();
  const std::int64_t least_down = ceil_div(job.m, max_tile_rows);
  const std::int64_t least_across = ceil_div(job.n, tile_columns);
  Tiling best(job, least_down, least_across);
  for (std::int64_t across = least_across; across < least_across + 4; ++across) {
    for (std::int64_t down = least_down; down < least_down + threads; ++down) {
      const Tiling candidate(job, down, across);
      if (candidate.cost(threads) < best.cost(threads)) best = candidate;
    }
  }
  return best;
}

}  // namespace

void run(const GemmJob& job) {
  if (job.row_sums) run(job.summing_rows());
  if constexpr (HALFTAPE_ONEDNN != 0) {
    if (suits_onednn(job) && multiply_with_onednn(job)) return;
  }
  const Tiling tiling = choose_tiling(job);
  const std::int64_t cost = tiling.rows * tiling.columns * job.k / products_per_element;
  const std::int64_t scratch_size = tile_product_scratch(tiling.rows, tiling.columns, job.k);
  with_real_type(job.a.buffer.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(tiling.count, cost, scratch_size, [&](std::int64_t tile, T* scratch) {
      const std::int64_t row = tile / tiling.across % tiling.down * tiling.rows;
      const std::int64_t column = tile % tiling.across * tiling.columns;
      tile_product(job.block(row, std::min(tiling.rows, job.m - row), column,
                             std::min(tiling.columns, job.n - column), tile / tiling.across / tiling.down),
                   scratch);
    });
  });
}

}  // namespace halftape::cpu
