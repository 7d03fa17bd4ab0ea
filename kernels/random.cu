#include "kernels/launch.cuh"
#include "kernels/pack.cuh"

namespace halftape::kernels {
namespace {

__global__ void draw(const RandomJob job) {
  for (std::int64_t block = thread_index(); 4 * block < job.count; block += thread_count()) {
    const std::int64_t at = 4 * block;
    Pack<4> values = job.values<float>(block);
    if (job.in) {
      const Pack<4> in = load<4>(job.in, at, job.count - at);
      values = make_pack<4>([&](int i) { return in[i] * values[i]; });
    }
    store(values, job.out, at, job.count - at);
  }
}

}  // namespace

void launch(const Queue& queue, const RandomJob& job) {
  start("a random op", draw, queue, thread_for_each(ceil_div(job.count, 4)), job);
}

}  // namespace halftape::kernels
