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

float widen(float moment) { return moment; }
float widen(std::uint16_t bf16) { return std::bit_cast<float>(std::uint32_t{bf16} << 16); }
void put(float value, float& moment) { moment = value; }
void put(float rounded, std::uint16_t& bf16) { bf16 = std::bit_cast<std::uint32_t>(rounded) >> 16; }

/// Which moments exist, and their type, are template arguments so that the loop has no branch and vectorises.
template <int Moments, class Moment, class Rule>
void update_range(const Rule rule, const ParameterSlot slot, float grad_factor, std::int64_t begin,
                  std::int64_t end) {
  auto* first = static_cast<Moment*>(slot.first_moment);
  auto* second = static_cast<Moment*>(slot.second_moment);
  const std::uint32_t key = rounding_key(slot, *slot.steps);
#pragma omp simd
  for (std::int64_t i = begin; i < end; ++i) {
    float one = 0;
    float two = 0;
    if constexpr (Moments > 0) one = widen(first[i]);
    if constexpr (Moments > 1) two = widen(second[i]);
    rule.update(slot.value[i], slot.grad[i] * grad_factor, one, two);
    if constexpr (!std::is_same_v<Moment, float>) round_at_random(one, two, key, i);
    if constexpr (Moments > 0) put(one, first[i]);
    if constexpr (Moments > 1) put(two, second[i]);
  }
}

template <class Moment, class Rule>
auto update_for(const ParameterSlot& slot) {
  return slot.second_moment != nullptr  ? update_range<2, Moment, Rule>
         : slot.first_moment != nullptr ? update_range<1, Moment, Rule>
                                        : update_range<0, float, Rule>;
}

}  // namespace

void run(const SquareSumSpec& spec) {
  for_each_chunk(spec.slots,
                 [&](std::int64_t chunk, const ParameterSlot& slot, std::int64_t begin, std::int64_t end) {
                   const float* grad = slot.grad;
                   double sum = 0;
#pragma omp simd reduction(+ : sum)
                   for (std::int64_t i = begin; i < end; ++i) sum += static_cast<double>(grad[i]) * grad[i];
                   spec.chunk_sums[chunk] = sum;
                 });
}

void run(const LossScaleSpec& spec) {
  if (dry_state == nullptr) spec.update();
}

void run(const DecideSpec& spec) {
  if (dry_state != nullptr) return;
  spec.decide(std::accumulate(spec.chunk_sums, spec.chunk_sums + spec.chunks, 0.0), /*bad_index=*/false);
}

void run(const UpdateSpec& spec) {
  if (dry_state != nullptr || *spec.skipped) return;
  for (const ParameterSlot& slot : spec.slots) ++*slot.steps;
  std::visit(
      [&]<class Rule>(const Rule& general) {
        for_each_chunk(
            spec.slots, [&](std::int64_t, const ParameterSlot& slot, std::int64_t begin, std::int64_t end) {
              const auto update = spec.moment_dtype == DType::f32 ? update_for<float, Rule>(slot)
                                                                  : update_for<std::uint16_t, Rule>(slot);
              update(general.at(*slot.lr * spec.factors->lr, slot.weight_decay, *slot.steps), slot,
                     spec.factors->grad, begin, end);
            });
      },
      spec.rule);
}

}  // namespace halftape::cpu
