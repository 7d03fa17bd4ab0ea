#include <algorithm>
#include <numeric>
#include <vector>

#include "backend/cpu/cpu.h"
#include "backend/cpu/parallel.h"

namespace halftape::cpu {
namespace {

/// Calls `body(chunk, slot, begin, end)` for every chunk of every tensor, as one parallel loop.
template <class Body>
void for_each_chunk(std::span<const ParameterSlot> slots, const Body& body) {
  std::vector<std::int64_t> starts{0};
  for (const ParameterSlot& slot : slots) starts.push_back(starts.back() + slot.chunks());
  parallel_for(starts.back(), optimizer_chunk, [&](std::int64_t chunk) {
    const auto tensor = std::upper_bound(starts.begin(), starts.end(), chunk) - starts.begin() - 1;
    const std::int64_t begin = (chunk - starts[tensor]) * optimizer_chunk;
    body(chunk, slots[tensor], begin, std::min(begin + optimizer_chunk, slots[tensor].count));
  });
}

/// Which moments exist is a template argument so that the loop has no branch and vectorises.
template <int Moments, class Rule>
void update_range(const Rule rule, const ParameterSlot slot, float grad_factor, std::int64_t begin,
                  std::int64_t end) {
#pragma omp simd
  for (std::int64_t i = begin; i < end; ++i) {
    float absent = 0;
    rule.update(slot.value[i], slot.grad[i] * grad_factor, Moments > 0 ? slot.first_moment[i] : absent,
                Moments > 1 ? slot.second_moment[i] : absent);
  }
}

}  // namespace

void run(const SquareSumJob& job) {
  for_each_chunk(job.slots,
                 [&](std::int64_t chunk, const ParameterSlot& slot, std::int64_t begin, std::int64_t end) {
                   const float* grad = slot.grad;
                   double sum = 0;
#pragma omp simd reduction(+ : sum)
                   for (std::int64_t i = begin; i < end; ++i) sum += static_cast<double>(grad[i]) * grad[i];
                   job.chunk_sums[chunk] = sum;
                 });
}

void run(const DecideJob& job) {
  job.decide(std::accumulate(job.chunk_sums, job.chunk_sums + job.chunks, 0.0), /*bad_index=*/false);
}

void run(const UpdateJob& job) {
  if (*job.skipped) return;
  for (const ParameterSlot& slot : job.slots) ++*slot.steps;
  std::visit(
      [&]<class Rule>(const Rule& general) {
        for_each_chunk(job.slots,
                       [&](std::int64_t, const ParameterSlot& slot, std::int64_t begin, std::int64_t end) {
                         const auto update = slot.second_moment != nullptr  ? update_range<2, Rule>
                                             : slot.first_moment != nullptr ? update_range<1, Rule>
                                                                            : update_range<0, Rule>;
                         update(general.at(*slot.lr * job.factors->lr, slot.weight_decay, *slot.steps), slot,
                                job.factors->grad, begin, end);
                       });
      },
      job.rule);
}

}  // namespace halftape::cpu
