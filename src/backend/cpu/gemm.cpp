#include "backend/cpu/convert.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/row_product.h"
#include "backend/cpu/tile_product.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

/// The taller a tile, the more rows share the cost of packing B, until its sums leave the cache.
constexpr std::int64_t max_tile_rows = 11 * band_rows;
constexpr std::int64_t column_step = 64;
/// About this many multiply-adds cost as much as touching one element in a map.
constexpr std::int64_t products_per_element = 16;

struct Tiling {
  Tiling(const GemmSpec& spec, std::int64_t row_cuts, std::int64_t column_cuts)
      : rows(round_up(ceil_div(spec.m, row_cuts), 6)),
        columns(round_up(ceil_div(spec.n, column_cuts), column_step)),
        down(ceil_div(spec.m, rows)),
        across(ceil_div(spec.n, columns)),
        count(spec.batch * down * across) {}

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
Tiling choose_tiling(const GemmSpec& spec) {
  const int threads = omp_get_max_threads();
  const std::int64_t least_down = ceil_div(spec.m, max_tile_rows);
  const std::int64_t least_across = ceil_div(spec.n, tile_columns);
  Tiling best(spec, least_down, least_across);
  for (std::int64_t across = least_across; across < least_across + 4; ++across) {
    for (std::int64_t down = least_down; down < least_down + threads; ++down) {
      const Tiling candidate(spec, down, across);
      if (candidate.cost(threads) < best.cost(threads)) best = candidate;
    }
  }
  return best;
}

}  // namespace

void run(const GemmSpec& spec) {
  if (spec.row_sums) run(spec.summing_rows());
  if (suits_row_product(spec)) return row_product(spec);
  if constexpr (HALFTAPE_ONEDNN != 0) {
    if (suits_onednn(spec) && multiply_with_onednn(spec)) return;
  }
  const Tiling tiling = choose_tiling(spec);
  const std::int64_t cost = tiling.rows * tiling.columns * spec.k / products_per_element;
  const std::int64_t scratch_size = tile_product_scratch(tiling.rows, tiling.columns, spec.k);
  with_real_type(spec.a.buffer.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(tiling.count, cost, scratch_size, [&](std::int64_t tile, T* scratch) {
      const std::int64_t row = tile / tiling.across % tiling.down * tiling.rows;
      const std::int64_t column = tile % tiling.across * tiling.columns;
      tile_product(spec.block(row, std::min(tiling.rows, spec.m - row), column,
                              std::min(tiling.columns, spec.n - column), tile / tiling.across / tiling.down),
                   scratch);
    });
  });
}

}  // namespace halftape::cpu
