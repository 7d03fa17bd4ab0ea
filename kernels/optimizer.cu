#include <variant>

#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

// One launch covers many tensors: their table travels as the kernel's argument, and a block takes a chunk.

namespace halftape::kernels {
namespace {

struct Table {
  /// As many as fit, with the other arguments, in the 4 KiB that every GPU allows.
  static constexpr int capacity = 52;

  std::array<ParameterSlot, capacity> slots;
  std::array<std::int64_t, capacity + 1> first_chunk{};
  int size = 0;

  constexpr std::int64_t chunks() const { return first_chunk[size]; }
};

static_assert(sizeof(Table) + 128 <= 4096);

template <class Submit>
void for_each_table(std::span<const ParameterSlot> slots, const Submit& submit) {
  for (std::size_t next = 0; next < slots.size();) {
    Table table;
    for (; table.size < Table::capacity && next < slots.size(); ++table.size, ++next) {
      table.slots[table.size] = slots[next];
      table.first_chunk[table.size + 1] = table.first_chunk[table.size] + slots[next].chunks();
    }
    submit(table);
  }
}

/// Calls `body(chunk, slot, begin, end)` for each of this block's chunks.
template <class Body>
__device__ __forceinline__ void for_each_chunk(const Table& table, const Body& body) {
  int tensor = 0;
  for (std::int64_t chunk = block_index(); chunk < table.chunks(); chunk += block_count()) {
    while (chunk >= table.first_chunk[tensor + 1]) ++tensor;
    const ParameterSlot slot = table.slots[tensor];
    const std::int64_t begin = (chunk - table.first_chunk[tensor]) * optimizer_chunk;
    body(chunk, slot, begin, std::min(begin + optimizer_chunk, slot.count));
  }
}

__device__ __forceinline__ Pack<4> load_floats(const void* optional, std::int64_t at, std::int64_t count,
                                               DType dtype = DType::f32) {
  return optional != nullptr ? load<4>({const_cast<void*>(optional), dtype}, at, count) : Pack<4>{};
}

__global__ void square_sums(const __grid_constant__ Table table, double* chunk_sums) {
  for_each_chunk(
      table, [&](std::int64_t chunk, const ParameterSlot& slot, std::int64_t begin, std::int64_t end) {
        double sum = 0;
        for (std::int64_t at = begin + 4 * thread_in_block(); at < end; at += 4 * block_size()) {
          const Pack<4> grad = load_floats(slot.grad, at, end - at);
          sum += fold(make_pack<4>([&](int i) { return static_cast<double>(grad[i]) * grad[i]; }), Sum{});
        }
        sum = block_reduce(sum, Sum{});
        if (thread_in_block() == 0) chunk_sums[chunk] = sum;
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
__global__ void count_steps(const __grid_constant__ Table table, const bool* skipped) {
  if (!*skipped && thread_in_block() < table.size) ++*table.slots[thread_in_block()].steps;
}

template <class Rule, DType Moments>
__global__ void update(const __grid_constant__ Table table, const Rule general, const bool* skipped,
                       const StepFactors* step_factors) {
  if (*skipped) return;
  const StepFactors factors = *step_factors;
  for_each_chunk(table, [&](std::int64_t, const ParameterSlot& slot, std::int64_t begin, std::int64_t end) {
    const Rule rule = general.at(*slot.lr * factors.lr, slot.weight_decay, *slot.steps);
    const std::uint32_t key = rounding_key(slot, *slot.steps);
    for (std::int64_t at = begin + 4 * thread_in_block(); at < end; at += 4 * block_size()) {
      const Pack<4> grad = load_floats(slot.grad, at, end - at);
      Pack<4> value = load_floats(slot.value, at, end - at);
      Pack<4> first = load_floats(slot.first_moment, at, end - at, Moments);
      Pack<4> second = load_floats(slot.second_moment, at, end - at, Moments);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        rule.update(value[i], grad[i] * factors.grad, first[i], second[i]);
        if constexpr (Moments == DType::bf16) round_at_random(first[i], second[i], key, at + i);
      }
      store(value, {slot.value}, at, end - at);
      if (slot.first_moment != nullptr) store(first, {slot.first_moment, Moments}, at, end - at);
      if (slot.second_moment != nullptr) store(second, {slot.second_moment, Moments}, at, end - at);
    }
  });
}

__global__ void update_loss_scale(const LossScaleSpec spec) { spec.update(); }

}  // namespace

void launch(const Queue& queue, const SquareSumSpec& spec) {
  double* chunk_sums = spec.chunk_sums;
  for_each_table(spec.slots, [&](const Table& table) {
    start("the gradient norm", square_sums, queue, {table.chunks()}, table, chunk_sums);
    chunk_sums += table.chunks();
  });
}

void launch(const Queue& queue, const DecideSpec& spec) {
  start("the gradient norm", decide, queue, {}, spec, queue.bad_index);
}

void launch(const Queue& queue, const UpdateSpec& spec) {
  for_each_table(spec.slots, [&](const Table& table) {
    start("the optimiser's step count", count_steps, queue, {.threads = Table::capacity}, table,
          spec.skipped);
    std::visit(
        [&]<class Rule>(const Rule& rule) {
          const auto kernel =
              spec.moment_dtype == DType::f32 ? update<Rule, DType::f32> : update<Rule, DType::bf16>;
          start("the optimiser's update", kernel, queue, {table.chunks()}, table, rule, spec.skipped,
                spec.factors);
        },
        spec.rule);
  });
}

void launch(const Queue& queue, const LossScaleSpec& spec) {
  start("the loss scale's update", update_loss_scale, queue, {.threads = 1}, spec);
}

}  // namespace halftape::kernels
