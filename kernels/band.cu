#include "kernels/launch.cuh"
#include "kernels/pack.cuh"

namespace halftape::kernels {
namespace {

template <class T>
__global__ void keep_band(const BandSpec spec, std::int64_t packs_per_row) {
  const std::int64_t packs = spec.matrices * spec.rows * packs_per_row;
  for (std::int64_t pack = thread_index(); pack < packs; pack += thread_count()) {
    const std::int64_t row = pack / packs_per_row;
    const std::int64_t column = pack % packs_per_row * 4;
    const std::int64_t at = row * spec.columns + column;
    const std::int64_t begin = spec.begin(row) - column;
    const std::int64_t end = spec.end(row) - column;
    const auto values = begin < 4 && end > 0 ? load<4, T>(spec.in, at, end) : Pack<4, T>{};
    store(make_pack<4>([&](int i) { return i < begin ? 0 : values[i]; }), spec.out, at,
          spec.columns - column);
  }
}

}  // namespace

void launch(const Queue& queue, const BandSpec& spec) {
  const std::int64_t packs_per_row = ceil_div(spec.columns, 4);
  start("a triangle", is_floating(spec.in.dtype) ? keep_band<float> : keep_band<std::int64_t>, queue,
        thread_for_each(spec.matrices * spec.rows * packs_per_row), spec, packs_per_row);
}

}  // namespace halftape::kernels
