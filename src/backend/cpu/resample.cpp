#include <algorithm>
#include <array>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

/// Up to so many rows of the result share the work of finding each column's sources and weights.
constexpr std::int64_t most_resampled_rows = 32;

/// Mixes whole rows of the source first, and then the columns of those.
template <class T>
void resample_rows(const ResampleSpec& spec, std::int64_t first_row, std::int64_t rows, T* scratch) {
  const std::int64_t width = spec.x.sources();
  T* mixed = scratch;  // [width, rows], so that mixing columns is vector arithmetic.
  T* line = mixed + width * rows;
  T* results = line + 2 * width;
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
    for (std::int64_t x = 0; x < width; ++x) mixed[x * rows + i] = line[x];
  }
  const std::int64_t columns = spec.x.results();
  for (int column = 0; column < columns; ++column) {
    const Range sources = spec.x.sources_of<T>(column);
    std::array<T, most_resampled_rows> sums{};
    for (int x = sources.begin; x < sources.end; ++x) {
      const T weight = spec.x.weight<T>(column, x);
      for (std::int64_t i = 0; i < rows; ++i) sums[i] += weight * mixed[x * rows + i];
    }
    for (std::int64_t i = 0; i < rows; ++i) results[i * columns + column] = sums[i];
  }
  store(results, rows * columns, spec.result + first_row * columns);
}

}  // namespace

void run(const ResampleSpec& spec) {
  constexpr std::int64_t elements_wanted = 64 << 10;
  const std::int64_t total = spec.planes * spec.y.results();
  const std::int64_t row_size = std::int64_t{spec.x.sources()} + spec.x.results();
  const std::int64_t rows = std::clamp<std::int64_t>(elements_wanted / row_size, 1, most_resampled_rows);
  const std::int64_t size = rows * row_size + 2 * std::int64_t{spec.x.sources()};
  with_real_type(spec.source.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(ceil_div(total, rows), size, size, [&](std::int64_t task, T* scratch) {
      resample_rows(spec, task * rows, std::min(rows, total - task * rows), scratch);
    });
  });
}

}  // namespace halftape::cpu
