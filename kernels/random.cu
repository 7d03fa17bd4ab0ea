#include "kernels/launch.cuh"
#include "kernels/pack.cuh"

namespace halftape::kernels {
namespace {

__global__ void draw(const RandomSpec spec) {
  for (std::int64_t block = thread_index(); 4 * block < spec.count; block += thread_count()) {
    const std::int64_t at = 4 * block;
    Pack<4> values = spec.values<float>(block);
    if (spec.in) {
      const Pack<4> in = load<4>(spec.in, at, spec.count - at);
      values = make_pack<4>([&](int i) { return in[i] * values[i]; });
    }
    store(values, spec.out, at, spec.count - at);
  }
}

}  // namespace

void launch(const Queue& queue, const RandomSpec& spec) {
  start("a random op", draw, queue, thread_for_each(ceil_div(spec.count, 4)), spec);
}

}  // namespace halftape::kernels
