#include <variant>

#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

// One launch covers many tensors: their table travels as the kernel's argument, and a block takes a chunk.

namespace halftape::kernels {
namespace {

/// As many as fit, with the other arguments, in the 4 KiB that every GPU allows.
constexpr int table_capacity = 52;

template <class Slot>
struct Table {
  std::array<Slot, table_capacity> slots;
  std::array<int, table_capacity + 1> first_chunk{};
  int size = 0;

  constexpr std::int64_t chunks() const { return first_chunk[size]; }
};

using Parameters = Table<ParameterSlot>;
static_assert(sizeof(Parameters) + 128 <= 4096);

template <class Slot, class Submit>
void for_each_table(std::span<const Slot> slots, const Submit& submit) {
  for (std::size_t next = 0; next < slots.size();) {
    Table<Slot> table;
    for (; table.size < table_capacity && next < slots.size(); ++table.size, ++next) {
      table.slots[table.size] = slots[next];
      table.first_chunk[table.size + 1] = table.first_chunk[table.size] + optimizer_chunks(slots[next].count);
    }
    submit(table);
  }
}

/// Calls `body(slot, begin, end)` for each of this block's chunks.
template <class Slot, class Body>
__device__ __forceinline__ void for_each_chunk(const Table<Slot>& table, const Body& body) {
  int tensor = 0;
  for (std::int64_t chunk = block_index(); chunk < table.chunks(); chunk += block_count()) {
    while (chunk >= table.first_chunk[tensor + 1]) ++tensor;
    const Slot slot = table.slots[tensor];
    const std::int64_t begin = (chunk - table.first_chunk[tensor]) * optimizer_chunk;
    body(slot, begin, std::min(begin + optimizer_chunk, slot.count));
  }
}

__device__ __forceinline__ Pack<4> load_floats(Buffer optional, std::int64_t at, std::int64_t count) {
  return optional ? load<4>(optional, at, count) : Pack<4>{};
}

__global__ void square_sums(const __grid_constant__ Table<GradientSlot> table) {
  for_each_chunk(table, [&](const GradientSlot& slot, std::int64_t begin, std::int64_t end) {
    double sum = 0;
    for (std::int64_t at = begin + 4 * thread_in_block(); at < end; at += 4 * block_size()) {
      const Pack<4> grad = load<4>(slot.grad, at, end - at);
      sum += fold(make_pack<4>([&](int i) { return static_cast<double>(grad[i]) * grad[i]; }), Sum{});
    }
    sum = block_reduce(sum, Sum{});
    if (thread_in_block() == 0) slot.chunk_sums[begin / optimizer_chunk] = sum;
  });
}

__global__ void decide(const DecideSpec spec, const BadIndex* bad_index) {
  double sum = 0;
  for (std::int64_t chunk = thread_in_block(); chunk < spec.chunks; chunk += block_size())
    sum += spec.chunk_sums[chunk];
  sum = block_reduce(sum, Sum{});
  if (thread_in_block() == 0) spec.decide(sum, bad_index->source != BadIndex::none);
}

/// Apart from the update, whose blocks all read the counts.
__global__ void count_steps(const __grid_constant__ Parameters table, const bool* skipped) {
  if (!*skipped && thread_in_block() < table.size) ++*table.slots[thread_in_block()].steps;
}

template <class Rule, DType Moments, DType Weights>
__global__ void update(const __grid_constant__ Parameters table, const Rule general, const bool* skipped,
                       const StepFactors* step_factors, std::int64_t first_element) {
  if (*skipped) return;
  const StepFactors factors = *step_factors;
  for_each_chunk(table, [&](const ParameterSlot& slot, std::int64_t begin, std::int64_t end) {
    const Rule rule = general.at(*slot.lr * factors.lr, slot.weight_decay, *slot.steps);
    const std::uint32_t key = math::rounding_key(slot.position, *slot.steps);
    for (std::int64_t at = begin + 4 * thread_in_block(); at < end; at += 4 * block_size()) {
      const Pack<4> grad = load<4>({slot.grad, Weights}, at, end - at);
      Pack<4> value = load<4>({slot.value, Weights}, at, end - at);
      Pack<4> first = load_floats({slot.first_moment, Moments}, at, end - at);
      Pack<4> second = load_floats({slot.second_moment, Moments}, at, end - at);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        rule.update(value[i], grad[i] * factors.grad, first[i], second[i]);
        if constexpr (Moments == DType::bf16) round_moments(first[i], second[i], key, first_element + at + i);
        if constexpr (Weights == DType::bf16)
          value[i] = rounded_weight(value[i], key, first_element + at + i);
      }
      store(value, {slot.value, Weights}, at, end - at);
      if (slot.first_moment != nullptr) store(first, {slot.first_moment, Moments}, at, end - at);
      if (slot.second_moment != nullptr) store(second, {slot.second_moment, Moments}, at, end - at);
    }
  });
}

// A warp takes a block of codes, so that it finds the block's scale with no barrier.
constexpr int lane_codes = coded_block / warp_size;
using LanePack = Pack<lane_codes>;

__device__ __forceinline__ std::int64_t lane_start(std::int64_t block) {
  return block * coded_block + lane() * lane_codes;
}

/// This lane's share of a block. Past the end it is 0.
__device__ __forceinline__ LanePack decode(const KeptValues& coded, std::int64_t block) {
  const std::int64_t at = lane_start(block);
  const std::uint8_t* codes = coded.values.as<std::uint8_t>() + at;
  uint2 words{};
  if (at + lane_codes <= coded.count) {
    words = *reinterpret_cast<const uint2*>(codes);
  } else {
#pragma unroll
    for (int i = 0; i < lane_codes; ++i) {
      const unsigned code = at + i < coded.count ? codes[i] : coded.map.zero();
      (i < 4 ? words.x : words.y) |= code << i % 4 * 8;
    }
  }
  const float scale = coded.scales[block * coded.scale_stride];
  return make_pack<lane_codes>([&](int i) {
    return scale * coded.map.level(static_cast<int>((i < 4 ? words.x : words.y) >> i % 4 * 8 & 0xFF));
  });
}

/// The whole warp takes part.
__device__ __forceinline__ void encode(const LanePack& given, const KeptValues& coded, std::int64_t block) {
  const LanePack values = make_pack<lane_codes>([&](int i) { return codable(given[i]); });
  const std::int64_t at = lane_start(block);
  const auto larger = [](float a, float b) { return a > b ? a : b; };
  const float scale =
      warp_reduce(fold(make_pack<lane_codes>([&](int i) { return std::abs(values[i]); }), larger), larger);
  if (lane() == 0) coded.scales[block * coded.scale_stride] = scale;
  uint2 words{};
#pragma unroll
  for (int i = 0; i < lane_codes; ++i)
    (i < 4 ? words.x : words.y) |= static_cast<unsigned>(code_in_block(coded.map, values[i], scale))
                                   << i % 4 * 8;
  std::uint8_t* codes = coded.values.as<std::uint8_t>() + at;
  if (at + lane_codes <= coded.count) return __stwb(reinterpret_cast<uint2*>(codes), words);
#pragma unroll
  for (int i = 0; i < lane_codes; ++i) {
    if (at + i < coded.count) codes[i] = (i < 4 ? words.x : words.y) >> i % 4 * 8;
  }
}

template <class Rule, DType Weights>
__global__ void update_coded(const __grid_constant__ Parameters table, const Rule general,
                             const bool* skipped, const StepFactors* step_factors,
                             std::int64_t first_element) {
  if (*skipped) return;
  const StepFactors factors = *step_factors;
  for_each_chunk(table, [&](const ParameterSlot& slot, std::int64_t begin, std::int64_t end) {
    const Rule rule = general.at(*slot.lr * factors.lr, slot.weight_decay, *slot.steps);
    const std::uint32_t key = math::rounding_key(slot.position, *slot.steps);
    const KeptValues firsts = slot.coded_first();
    const KeptValues seconds = slot.coded_second();
    for (std::int64_t block = begin / coded_block + warp_in_block(); block * coded_block < end;
         block += block_size() / warp_size) {
      const std::int64_t at = lane_start(block);
      const LanePack grad = load<lane_codes>({slot.grad, Weights}, at, end - at);
      LanePack value = load<lane_codes>({slot.value, Weights}, at, end - at);
      LanePack first = decode(firsts, block);
      LanePack second = seconds.values ? decode(seconds, block) : LanePack{};
#pragma unroll
      for (int i = 0; i < lane_codes; ++i) {
        update_if_finite(rule, value[i], grad[i] * factors.grad, first[i], second[i]);
        if constexpr (Weights == DType::bf16)
          value[i] = rounded_weight(value[i], key, first_element + at + i);
      }
      store(value, {slot.value, Weights}, at, end - at);
      encode(first, firsts, block);
      if (seconds.values) encode(second, seconds, block);
    }
  });
}

template <class Rule, DType Weights>
auto update_for(DType moments) {
  return moments == DType::f32    ? update<Rule, DType::f32, Weights>
         : moments == DType::bf16 ? update<Rule, DType::bf16, Weights>
                                  : update_coded<Rule, Weights>;
}

__global__ void decode_state(const DecodeSpec spec) {
  for (std::int64_t block = warp_index(); block * coded_block < spec.coded.count; block += warp_count())
    store(decode(spec.coded, block), {spec.out}, lane_start(block), spec.coded.count - lane_start(block));
}

__global__ void keep_computed(const KeepSpec spec) {
  if (*spec.skipped) return;
  const KeptValues& kept = spec.kept;
  const std::uint32_t key = spec.key();
  for (std::int64_t block = warp_index(); block * coded_block < kept.count; block += warp_count()) {
    const std::int64_t at = lane_start(block);
    LanePack values = load<lane_codes>({spec.computed}, at, kept.count - at);
    if (kept.values.dtype == DType::u8) {
      encode(values, kept, block);
      continue;
    }
    if (kept.values.dtype == DType::bf16)
      values = make_pack<lane_codes>([&](int i) { return rounded_weight(values[i], key, at + i); });
    store(values, kept.values, at, kept.count - at);
  }
}

__global__ void update_loss_scale(const LossScaleSpec spec) { spec.update(); }

}  // namespace

void launch(const Queue& queue, const SquareSumSpec& spec) {
  for_each_table(spec.slots, [&](const Table<GradientSlot>& table) {
    start("the gradient norm", square_sums, queue, {table.chunks()}, table);
  });
}

void launch(const Queue& queue, const DecideSpec& spec) {
  start("the gradient norm", decide, queue, {}, spec, queue.bad_index);
}

void launch(const Queue& queue, const UpdateSpec& spec) {
  for_each_table(spec.slots, [&](const Parameters& table) {
    if (spec.first_element == 0)
      start("the optimiser's step count", count_steps, queue, {.threads = table_capacity}, table,
            spec.skipped);
    std::visit(
        [&]<class Rule>(const Rule& rule) {
          const auto kernel = spec.weight_dtype == DType::f32
                                  ? update_for<Rule, DType::f32>(spec.moment_dtype)
                                  : update_for<Rule, DType::bf16>(spec.moment_dtype);
          start("the optimiser's update", kernel, queue, {table.chunks()}, table, rule, spec.skipped,
                spec.factors, spec.first_element);
        },
        spec.rule);
  });
}

void launch(const Queue& queue, const DecodeSpec& spec) {
  start("decoding an optimiser's state", decode_state, queue,
        warp_for_each(ceil_div(spec.coded.count, coded_block)), spec);
}

void launch(const Queue& queue, const KeepSpec& spec) {
  start("keeping an optimiser's update", keep_computed, queue,
        warp_for_each(ceil_div(spec.kept.count, coded_block)), spec);
}

void launch(const Queue& queue, const LossScaleSpec& spec) {
  start("the loss scale's update", update_loss_scale, queue, {.threads = 1}, spec);
}

}  // namespace halftape::kernels
