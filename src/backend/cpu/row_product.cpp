#include "backend/cpu/row_product.h"

#include <array>

#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/tile_product.h"

namespace halftape::cpu {

bool suits_row_product(const GemmSpec& spec) {
  return spec.m == 1 && spec.batch == 1 && spec.k >= 64 && spec.b.row_stride == 1 &&
         spec.a.buffer.dtype != DType::f64;
}

void row_product(const GemmSpec& spec) {
  static constexpr std::int64_t columns = 32;
  static constexpr std::int64_t most_depth = 2048;
  parallel_for(ceil_div(spec.n, columns), columns * spec.k / 2, [&](std::int64_t task) {
    const GemmSpec part = spec.block(0, 1, task * columns, std::min(columns, spec.n - task * columns));
    alignas(64) std::array<float, most_depth> row_scratch;
    alignas(64) std::array<float, most_depth> column_scratch;
    std::array<float, columns> sums{};
    for (std::int64_t k = 0; k < spec.k; k += most_depth) {
      const std::int64_t depth = std::min(most_depth, spec.k - k);
      const ConstRow<float> row(view(part.a.at(0, k).buffer, depth, row_scratch.data(), part.a.column_stride),
                                depth);
      for (std::int64_t j = 0; j < part.n; ++j)
        sums[j] += (row * view_row(part.b.at(k, j).buffer, 0, depth, column_scratch.data())).sum();
    }
    finish_rows(part, 0, 1, sums.data(), columns);
  });
}

}  // namespace halftape::cpu
