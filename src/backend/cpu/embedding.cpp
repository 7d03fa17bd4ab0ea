#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "backend/cpu/convert.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/parallel.h"
#include "core/bad_index.h"

namespace halftape::cpu {
namespace {

std::span<const std::int64_t> checked_indices(const EmbeddingSpec& spec) {
  const std::span indices(spec.indices.as<const std::int64_t>(), dry_state != nullptr ? 0 : spec.count);
  for (const std::int64_t index : indices) {
    if (index < 0 || index >= spec.table_rows) BadIndex{BadIndex::embedding, index, spec.table_rows}.raise();
  }
  return indices;
}

}  // namespace

void run(const EmbeddingSpec& spec) {
  const auto indices = checked_indices(spec);
  parallel_for(spec.count, spec.width, [&](std::int64_t i) {
    std::memcpy((spec.rows + i * spec.width).data, (spec.table + indices[i] * spec.width).data,
                spec.width * size_of(spec.table.dtype));
  });
}

// Threads divide the columns, so repeated indices neither race nor change the order of their sum.
void run(const EmbeddingGradSpec& spec) {
  static constexpr std::int64_t strip = 64;
  const auto indices = checked_indices(spec);
  with_real_type(spec.table.dtype, [&]<class T>(T) {
    parallel_for(ceil_div(spec.width, strip), spec.count * strip, [&](std::int64_t task) {
      const std::int64_t column = task * strip;
      const std::int64_t count = std::min(strip, spec.width - column);
      std::array<T, strip> scratch;
      for (std::int64_t i = 0; i < spec.count; ++i) {
        const T* grad = view(spec.rows + (i * spec.width + column), count, scratch.data());
        T* sums = spec.table.as<T>() + indices[i] * spec.width + column;
        std::transform(sums, sums + count, grad, sums, std::plus<>());
      }
    });
  });
}

}  // namespace halftape::cpu
