#include "backend/work.h"

namespace halftape {
namespace {

double operand_bytes(const MapSpec::Layout& layout, const MapSpec::Operand& operand) {
  std::int64_t count = 1;
  for (int dim = 0; dim < layout.rank; ++dim) count *= operand.strides[dim] != 0 ? layout.sizes[dim] : 1;
  return bytes_in({operand.buffer}, {count});
}

/// Of one head. The host cannot see where documents start, so a sequence counts as one.
std::int64_t visible_scores(const AttentionSpec& spec) {
  if (!spec.causal) return spec.queries * spec.keys;
  // The causal scores of all the positions before `end`.
  const auto before = [&](std::int64_t end) -> std::int64_t {
    if (end <= 0) return 0;
    const std::int64_t diagonal = std::min(end, spec.keys);
    return diagonal * (diagonal + 1) / 2 + (end - diagonal) * spec.keys;
  };
  const auto from = [&](std::int64_t first) { return before(first + spec.queries) - before(first); };
  return from(spec.query_offset) - from(spec.query_offset - spec.window);
}

/// Given the sum of the inner sizes of its products.
Work attention_work(const AttentionSpec& spec, std::int64_t depth, int passes) {
  const std::int64_t heads = spec.batch * spec.heads;
  const std::int64_t rows = heads * spec.queries + spec.key_heads() * spec.keys;
  return {times({2, heads, visible_scores(spec), depth}),
          bytes_in({spec.query.buffer}, {passes, rows, spec.key_size + spec.value_size})};
}

}  // namespace

Work work_of(const MapSpec& spec) {
  Work work{.bytes = operand_bytes(spec.layout, spec.layout.out)};
  for (const MapSpec::Operand& input : spec.layout.inputs) work.bytes += operand_bytes(spec.layout, input);
  return work;
}

Work work_of(const GemmSpec& spec) {
  const double flops = times({2, spec.batch, spec.m, spec.n, spec.k});
  return {flops,
          bytes_in({spec.a.buffer}, {spec.batch, spec.m + spec.n, spec.k}) +
              bytes_in({spec.out.buffer}, {spec.batch, spec.m, spec.n, spec.addend.buffer ? 2 : 1}),
          0, is_half(spec.a.buffer.dtype) ? 0 : flops};
}

Work work_of(const ReduceSpec& spec) {
  return {.bytes = bytes_in({spec.in}, {spec.outer, spec.length, spec.inner})};
}
Work work_of(const StatisticSpec& spec) {
  return {.bytes = bytes_in({spec.layout.in}, {spec.layout.outputs(), spec.layout.length})};
}
Work work_of(const CountingSpec& spec) { return {.bytes = bytes_in({spec.out}, {spec.count})}; }
Work work_of(const RandomSpec& spec) { return {.bytes = bytes_in({spec.in, spec.out}, {spec.count})}; }
Work work_of(const EmbeddingSpec& spec) {
  // The first slice stands for them all.
  return {.bytes = spec.begin > 0 ? 0 : bytes_in({spec.table, spec.rows}, {spec.count, spec.width})};
}

Work work_of(const LayerNormSpec& spec) {
  return {.bytes = bytes_in({spec.x, spec.residual, spec.residual ? spec.sum : Buffer(), spec.out},
                            {spec.rows, spec.width})};
}

Work work_of(const LayerNormGradSpec& spec) {
  return {.bytes = bytes_in({spec.x, spec.grad, spec.grad_of_sum, spec.grad_x, spec.grad_x_copy},
                            {spec.rows, spec.width})};
}

Work work_of(const SoftmaxSpec& spec) {
  return {.bytes = bytes_in({spec.in, spec.out}, {spec.rows, spec.width})};
}
Work work_of(const SoftmaxGradSpec& spec) {
  return {.bytes = bytes_in({spec.y, spec.grad, spec.grad_x}, {spec.rows, spec.width})};
}
Work work_of(const CrossEntropySpec& spec) {
  return {.bytes = bytes_in({spec.logits, spec.gradient}, {spec.rows, spec.classes})};
}
Work work_of(const SliceLossSpec& spec) {
  return {.bytes = bytes_in({spec.slice.logits}, {spec.grad_x ? 2 : 1, spec.slice.rows, spec.slice.classes})};
}
Work work_of(const SliceLossGradSpec& spec) {
  return {.bytes = bytes_in({spec.slice.logits}, {2, spec.slice.rows, spec.slice.classes})};
}

Work work_of(const Nf4EncodeSpec& spec) { return {.bytes = bytes_in({spec.values}, {spec.count})}; }
Work work_of(const Nf4ScalesSpec& spec) { return {.bytes = bytes_in({spec.scales}, {spec.matrix.blocks()})}; }
Work work_of(const Nf4DecodeSpec& spec) {
  return {.bytes = times({spec.matrix.bytes()}) + bytes_in({spec.out}, {spec.matrix.count})};
}

Work work_of(const RotarySpec& spec) {
  return {.bytes = bytes_in({spec.x.buffer, spec.out}, {spec.batch, spec.length, spec.heads, 2, spec.pairs})};
}

Work work_of(const AttentionSpec& spec) { return attention_work(spec, spec.key_size + spec.value_size, 1); }
/// It makes the scores again, then four products.
Work work_of(const AttentionGradSpec& spec) {
  return attention_work(spec, 3 * spec.key_size + 2 * spec.value_size, 2);
}

Work work_of(const SquareSumSpec& spec) {
  Work work;
  for (const GradientSlot& slot : spec.slots) work.bytes += bytes_in({slot.grad}, {slot.count});
  return work;
}

Work work_of(const UpdateSpec& spec) {
  Work work;
  for (const ParameterSlot& slot : spec.slots) {
    work.bytes += bytes_in({{slot.value, spec.weight_dtype}}, {3, slot.count}) +
                  bytes_in({{slot.first_moment, spec.moment_dtype}, {slot.second_moment, spec.moment_dtype}},
                           {2, slot.count});
  }
  return work;
}

Work work_of(const DecodeSpec& spec) {
  return {.bytes = bytes_in({spec.coded.values, {spec.out}}, {spec.coded.count})};
}

Work work_of(const KeepSpec& spec) {
  return {.bytes = bytes_in({{spec.computed}, spec.kept.values}, {spec.kept.count})};
}

Work work_of(const EmbeddingGradSpec& spec) { return work_of(static_cast<const EmbeddingSpec&>(spec)); }
Work work_of(const DecideSpec&) { return {}; }
Work work_of(const LossScaleSpec&) { return {}; }

}  // namespace halftape
