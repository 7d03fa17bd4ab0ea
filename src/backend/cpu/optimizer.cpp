#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

/// Calls `body(slot, begin, end)` for every chunk of every tensor, as one parallel loop.
template <class Slot, class Body>
void for_each_chunk(std::span<const Slot> slots, const Body& body) {
  std::vector<std::int64_t> starts{0};
  for (const Slot& slot : slots) starts.push_back(starts.back() + optimizer_chunks(slot.count));
  parallel_for(starts.back(), optimizer_chunk, [&](std::int64_t chunk) {
    const auto tensor = std::upper_bound(starts.begin(), starts.end(), chunk) - starts.begin() - 1;
    const std::int64_t begin = (chunk - starts[tensor]) * optimizer_chunk;
    body(slots[tensor], begin, std::min(begin + optimizer_chunk, slots[tensor].count));
  });
}

using Bf16Bits = std::uint16_t;
using BlockOfValues = std::array<float, coded_block>;

float widen(float value) { return value; }
float widen(Bf16Bits value) { return std::bit_cast<float>(std::uint32_t{value} << 16); }
void put(float value, float& out) { out = value; }
void put(float rounded, Bf16Bits& out) { out = std::bit_cast<std::uint32_t>(rounded) >> 16; }
void put_weight(float value, float& out, std::uint32_t, std::int64_t) { out = value; }
void put_weight(float value, Bf16Bits& out, std::uint32_t key, std::int64_t element) {
  put(rounded_weight(value, key, element), out);
}

template <class Element>
double square_sum(const Element* grad, std::int64_t begin, std::int64_t end) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::int64_t i = begin; i < end; ++i) sum += static_cast<double>(widen(grad[i])) * widen(grad[i]);
  return sum;
}

int block_length(std::int64_t count, std::int64_t block) {
  return static_cast<int>(std::min(coded_block, count - block * coded_block));
}

/// The map is a template argument, here and below, so that the loop has no branch and vectorises.
template <bool Signed>
void decode_block(const KeptValues& coded, std::int64_t block, float* out) {
  const std::uint8_t* codes = coded.values.as<std::uint8_t>() + block * coded_block;
  const float scale = coded.scales[block * coded.scale_stride];
  const int length = block_length(coded.count, block);
#pragma omp simd
  for (int i = 0; i < length; ++i) out[i] = scale * math::DynamicMap{Signed}.level(codes[i]);
}

template <bool Signed>
void encode_block(const float* values, const KeptValues& coded, std::int64_t block) {
  std::uint8_t* codes = coded.values.as<std::uint8_t>() + block * coded_block;
  const int length = block_length(coded.count, block);
  BlockOfValues finite;
  for (int i = 0; i < length; ++i) finite[i] = codable(values[i]);
  float scale = 0;
#pragma omp simd reduction(max : scale)
  for (int i = 0; i < length; ++i) scale = std::max(scale, std::abs(finite[i]));
  coded.scales[block * coded.scale_stride] = scale;
  for (int i = 0; i < length; ++i) codes[i] = code_in_block({Signed}, finite[i], scale);
}

/// One chunk of one slot.
struct UpdateChunk {
  ParameterSlot slot;
  float grad_factor;
  std::int64_t first_element;
  std::int64_t begin;
  std::int64_t end;
};

template <int Moments, class Moment, class Weight, class Rule>
void update_chunk(const Rule rule, const UpdateChunk chunk) {
  const ParameterSlot& slot = chunk.slot;
  auto* values = static_cast<Weight*>(slot.value);
  const auto* grad = static_cast<const Weight*>(slot.grad);
  auto* first = static_cast<Moment*>(slot.first_moment);
  auto* second = static_cast<Moment*>(slot.second_moment);
  const std::uint32_t key = math::rounding_key(slot.position, *slot.steps);
#pragma omp simd
  for (std::int64_t i = chunk.begin; i < chunk.end; ++i) {
    float value = widen(values[i]);
    float one = 0;
    float two = 0;
    if constexpr (Moments > 0) one = widen(first[i]);
    if constexpr (Moments > 1) two = widen(second[i]);
    rule.update(value, widen(grad[i]) * chunk.grad_factor, one, two);
    if constexpr (!std::is_same_v<Moment, float>) round_moments(one, two, key, chunk.first_element + i);
    put_weight(value, values[i], key, chunk.first_element + i);
    if constexpr (Moments > 0) put(one, first[i]);
    if constexpr (Moments > 1) put(two, second[i]);
  }
}

template <class Weight, class Rule>
void update_coded_chunk(const Rule rule, const UpdateChunk chunk) {
  const ParameterSlot& slot = chunk.slot;
  const std::uint32_t key = math::rounding_key(slot.position, *slot.steps);
  BlockOfValues first{};
  BlockOfValues second{};
  for (std::int64_t block = chunk.begin / coded_block; block * coded_block < chunk.end; ++block) {
    auto* values = static_cast<Weight*>(slot.value) + block * coded_block;
    const auto* grad = static_cast<const Weight*>(slot.grad) + block * coded_block;
    const std::int64_t first_element = chunk.first_element + block * coded_block;
    const int length = block_length(slot.count, block);
    decode_block<true>(slot.coded_first(), block, first.data());
    if (slot.moments() > 1) decode_block<false>(slot.coded_second(), block, second.data());
#pragma omp simd
    for (int i = 0; i < length; ++i) {
      float value = widen(values[i]);
      update_if_finite(rule, value, widen(grad[i]) * chunk.grad_factor, first[i], second[i]);
      put_weight(value, values[i], key, first_element + i);
    }
    encode_block<true>(first.data(), slot.coded_first(), block);
    if (slot.moments() > 1) encode_block<false>(second.data(), slot.coded_second(), block);
  }
}

template <class Weight, class Rule>
auto update_for(int moments, DType dtype) {
  if (moments == 0) return update_chunk<0, float, Weight, Rule>;
  if (dtype == DType::u8) return update_coded_chunk<Weight, Rule>;
  if (dtype == DType::f32)
    return moments == 1 ? update_chunk<1, float, Weight, Rule> : update_chunk<2, float, Weight, Rule>;
  return moments == 1 ? update_chunk<1, Bf16Bits, Weight, Rule> : update_chunk<2, Bf16Bits, Weight, Rule>;
}

void keep_block(const KeepSpec& spec, std::int64_t block) {
  const KeptValues& kept = spec.kept;
  const std::int64_t at = block * coded_block;
  const int length = block_length(kept.count, block);
  const float* computed = spec.computed + at;
  if (kept.values.dtype == DType::f32) {
    std::copy_n(computed, length, kept.values.as<float>() + at);
  } else if (kept.values.dtype == DType::bf16) {
    Bf16Bits* out = kept.values.as<Bf16Bits>() + at;
    const std::uint32_t key = spec.key();
    for (int i = 0; i < length; ++i) put_weight(computed[i], out[i], key, at + i);
  } else {
    (kept.map.is_signed ? encode_block<true> : encode_block<false>)(computed, kept, block);
  }
}

}  // namespace

void run(const SquareSumSpec& spec) {
  for_each_chunk(spec.slots, [&](const GradientSlot& slot, std::int64_t begin, std::int64_t end) {
    slot.chunk_sums[begin / optimizer_chunk] = slot.grad.dtype == DType::f32
                                                   ? square_sum(slot.grad.as<float>(), begin, end)
                                                   : square_sum(slot.grad.as<Bf16Bits>(), begin, end);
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
  for (const ParameterSlot& slot : spec.slots) *slot.steps += spec.first_element == 0 ? 1 : 0;
  std::visit(
      [&]<class Rule>(const Rule& general) {
        for_each_chunk(spec.slots, [&](const ParameterSlot& slot, std::int64_t begin, std::int64_t end) {
          const auto update = spec.weight_dtype == DType::f32
                                  ? update_for<float, Rule>(slot.moments(), spec.moment_dtype)
                                  : update_for<Bf16Bits, Rule>(slot.moments(), spec.moment_dtype);
          update(general.at(*slot.lr * spec.factors->lr, slot.weight_decay, *slot.steps),
                 {slot, spec.factors->grad, spec.first_element, begin, end});
        });
      },
      spec.rule);
}

void run(const DecodeSpec& spec) {
  const auto decode = spec.coded.map.is_signed ? decode_block<true> : decode_block<false>;
  parallel_for(ceil_div(spec.coded.count, coded_block), coded_block,
               [&](std::int64_t block) { decode(spec.coded, block, spec.out + block * coded_block); });
}

void run(const KeepSpec& spec) {
  if (dry_state != nullptr || *spec.skipped) return;
  parallel_for(ceil_div(spec.kept.count, coded_block), coded_block,
               [&](std::int64_t block) { keep_block(spec, block); });
}

}  // namespace halftape::cpu
