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

std::span<const std::int64_t> checked_indices(const EmbeddingJob& job) {
  const std::span indices(job.indices.as<const std::int64_t>(), dry_state != nullptr ? 0 : job.count);
  for (const std::int64_t index : indices) {
    if (index < 0 || index >= job.table_rows) BadIndex{BadIndex::embedding, index, job.table_rows}.raise();
  }
  return indices;
}

}  // namespace

void run(const EmbeddingJob& job) {
  const auto indices = checked_indices(job);
  parallel_for(job.count, job.width, [&](std::int64_t i) {
    std::memcpy((job.rows + i * job.width).data, (job.table + indices[i] * job.width).data,
                job.width * size_of(job.table.dtype));
  });
}

// Threads divide the columns, so repeated indices neither race nor change the order of their sum.
void run(const EmbeddingGradJob& job) {
  static constexpr std::int64_t strip = 64;
  const auto indices = checked_indices(job);
  with_real_type(job.table.dtype, [&]<class T>(T) {
    parallel_for(ceil_div(job.width, strip), job.count * strip, [&](std::int64_t task) {
      const std::int64_t column = task * strip;
      const std::int64_t count = std::min(strip, job.width - column);
      std::array<T, strip> scratch;
      for (std::int64_t i = 0; i < job.count; ++i) {
        const T* grad = view(job.rows + (i * job.width + column), count, scratch.data());
        T* sums = job.table.as<T>() + indices[i] * job.width + column;
        std::transform(sums, sums + count, grad, sums, std::plus<>());
      }
    });
  });
}

}  // namespace halftape::cpu
