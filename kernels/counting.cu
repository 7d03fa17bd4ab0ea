#include "kernels/launch.cuh"
#include "kernels/pack.cuh"

namespace halftape::kernels {
namespace {

__global__ void count_up(const CountingSpec spec) {
  for (std::int64_t i = thread_index(); i < spec.count; i += thread_count()) store_one(i, spec.out, i);
}

}  // namespace

void launch(const Queue& queue, const CountingSpec& spec) {
  start("arange", count_up, queue, thread_for_each(spec.count), spec);
}

}  // namespace halftape::kernels
