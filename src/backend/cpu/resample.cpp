#include <algorithm>
#include <array>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

/// So many rows of the result share the work of finding each column's sources and weights.
constexpr std::int64_t resampled_rows = 32;

/// Mixes whole rows of the source first, and then the columns of those.
template <class T>
void resample_rows(const ResampleSpec& spec, std::int64_t first_row, T* scratch) {
  const std::int64_t width = spec.x.sources();
  const std::int64_t rows = std::min(resampled_rows, spec.planes * spec.y.results() - first_row);
  T* mixed = scratch;  // [width, resampled_rows], so that mixing columns is vector arithmetic.
  T* line = mixed + width * resampled_rows;
  T* results = line + 2 * width;
  if (rows < resampled_rows) std::fill_n(mixed, width * resampled_rows, T{});
  for (std::int64_t i = 0; i < rows; ++i) {
    const std::int64_t plane = (first_row + i) / spec.y.results();
    const auto row = static_cast<int>((first_row + i) % spec.y.results());
    const Range sources = spec.y.sources_of<T>(row);
    std::fill_n(line, width, T{});
    for (int y = sources.begin; y < sources.end; ++y) {
      const T* source = view(spec.source + (plane * spec.y.sources() + y) * width, width, line + width);
      const T weight = spec.y.weight<T>(row, y);
      for (std::int64_t x = 0; x < width; ++x) line[x] += weight * source[x];
    }
    for (std::int64_t x = 0; x < width; ++x) mixed[x * resampled_rows + i] = line[x];
  }
  const std::int64_t columns = spec.x.results();
  for (int column = 0; column < columns; ++column) {
    const Range sources = spec.x.sources_of<T>(column);
    std::array<T, resampled_rows> sums{};
    for (int x = sources.begin; x < sources.end; ++x) {
      const T weight = spec.x.weight<T>(column, x);
      for (std::int64_t i = 0; i < resampled_rows; ++i) sums[i] += weight * mixed[x * resampled_rows + i];
    }
    for (std::int64_t i = 0; i < rows; ++i) results[i * columns + column] = sums[i];
  }
  store(results, rows * columns, spec.result + first_row * columns);
}

}  // namespace

void run(const ResampleSpec& spec) {
  const std::int64_t size = (resampled_rows + 2) * spec.x.sources() + resampled_rows * spec.x.results();
  with_real_type(spec.source.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(
        ceil_div(spec.planes * spec.y.results(), resampled_rows), size, size,
        [&](std::int64_t task, T* scratch) { resample_rows(spec, task * resampled_rows, scratch); });
  });
}

}  // namespace halftape::cpu
