#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"
#include "core/bad_index.h"

namespace halftape::cpu {
namespace {

void check_indices(const EmbeddingSpec& spec) {
  const std::span indices(spec.indices.as<const std::int64_t>(), dry_state != nullptr ? 0 : spec.count);
  for (const std::int64_t index : indices) {
    if (index < 0 || index >= spec.table_rows) BadIndex{BadIndex::embedding, index, spec.table_rows}.raise();
  }
}

}  // namespace

void run(const EmbeddingSpec& spec) {
  check_indices(spec);
  parallel_for(spec.count, spec.width, [&](std::int64_t i) {
    const std::int64_t row = spec.row_for(i);
    if (row < 0) return;
    std::memcpy((spec.rows + i * spec.width).data, (spec.table + row * spec.width).data,
                spec.width * size_of(spec.table.dtype));
  });
}

// Threads divide the columns, so repeated indices neither race nor change the order of their sum.
void run(const EmbeddingGradSpec& spec) {
  static constexpr std::int64_t strip = 64;
  check_indices(spec);
  with_real_type(spec.table.dtype, [&]<class T>(T) {
    parallel_for(ceil_div(spec.width, strip), spec.count * strip, [&](std::int64_t task) {
      const std::int64_t column = task * strip;
      const std::int64_t count = std::min(strip, spec.width - column);
      std::array<T, strip> scratch;
      for (std::int64_t i = 0; i < spec.count; ++i) {
        const std::int64_t row = spec.row_for(i);
        if (row < 0) continue;
        const T* grad = view(spec.rows + (i * spec.width + column), count, scratch.data());
        T* sums = spec.table.as<T>() + row * spec.width + column;
        std::transform(sums, sums + count, grad, sums, std::plus<>());
      }
    });
  });
}

}  // namespace halftape::cpu
