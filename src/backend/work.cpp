#include "backend/work.h"

#include <initializer_list>

namespace halftape {
namespace {

double times(std::initializer_list<std::int64_t> factors) {
  double product = 1;
  for (const std::int64_t factor : factors) product *= static_cast<double>(factor);
  return product;
}

/// Of those that are there, each with that many elements.
double bytes_in(std::initializer_list<Buffer> buffers, std::initializer_list<std::int64_t> shape) {
  double bytes = 0;
  for (const Buffer buffer : buffers) bytes += buffer ? static_cast<double>(size_of(buffer.dtype)) : 0;
  return bytes * times(shape);
}

double bytes_in(const MapJob::Layout& layout, const MapJob::Operand& operand) {
  std::int64_t count = 1;
  for (int dim = 0; dim < layout.rank; ++dim) count *= operand.strides[dim] != 0 ? layout.sizes[dim] : 1;
  return bytes_in({operand.buffer}, {count});
}

/// Given the sum of the inner sizes of its products.
Work attention_work(const AttentionJob& job, std::int64_t depth, int passes) {
  const std::int64_t heads = job.batch * job.heads;
  const std::int64_t diagonal = job.causal ? std::min(job.queries, job.keys) : 0;
  const std::int64_t scores = diagonal * (diagonal + 1) / 2 + (job.queries - diagonal) * job.keys;
  return {
      times({2, heads, scores, depth}),
      bytes_in({job.query.buffer}, {passes, heads, job.queries + job.keys, job.key_size + job.value_size})};
}

}  // namespace

Work work_of(const MapJob& job) {
  Work work{.bytes = bytes_in(job.layout, job.layout.out)};
  for (const MapJob::Operand& input : job.layout.inputs) work.bytes += bytes_in(job.layout, input);
  return work;
}

Work work_of(const GemmJob& job) {
  return {times({2, job.batch, job.m, job.n, job.k}),
          bytes_in({job.a.buffer}, {job.batch, job.m + job.n, job.k}) +
              bytes_in({job.out.buffer}, {job.batch, job.m, job.n, job.addend.buffer ? 2 : 1})};
}

Work work_of(const ReduceJob& job) {
  return {.bytes = bytes_in({job.in}, {job.outer, job.length, job.inner})};
}
Work work_of(const RandomJob& job) { return {.bytes = bytes_in({job.in, job.out}, {job.count})}; }
Work work_of(const EmbeddingJob& job) {
  return {.bytes = bytes_in({job.table, job.rows}, {job.count, job.width})};
}

Work work_of(const LayerNormJob& job) {
  return {.bytes = bytes_in({job.x, job.residual, job.residual ? job.sum : Buffer(), job.out},
                            {job.rows, job.width})};
}

Work work_of(const LayerNormGradJob& job) {
  return {.bytes = bytes_in({job.x, job.grad, job.grad_of_sum, job.grad_x, job.grad_x_copy},
                            {job.rows, job.width})};
}

Work work_of(const SoftmaxJob& job) { return {.bytes = bytes_in({job.in, job.out}, {job.rows, job.width})}; }
Work work_of(const SoftmaxGradJob& job) {
  return {.bytes = bytes_in({job.y, job.grad, job.grad_x}, {job.rows, job.width})};
}
Work work_of(const CrossEntropyJob& job) {
  return {.bytes = bytes_in({job.logits, job.gradient}, {job.rows, job.classes})};
}

Work work_of(const AttentionJob& job) { return attention_work(job, job.key_size + job.value_size, 1); }
/// It makes the scores again, then four products.
Work work_of(const AttentionGradJob& job) {
  return attention_work(job, 3 * job.key_size + 2 * job.value_size, 2);
}

Work work_of(const UnfoldJob& job) {
  return {.bytes = bytes_in({job.columns}, {job.count, job.channels, job.window.taps(), job.rows.size(),
                                            job.window.x.outputs})};
}

Work work_of(const PoolJob& job) {
  return {.bytes = bytes_in({job.in}, {job.planes, job.window.inputs()}) +
                   bytes_in({job.out, job.winners}, {job.planes, job.window.outputs()})};
}

Work work_of(const SquareSumJob& job) {
  Work work;
  for (const ParameterSlot& slot : job.slots) work.bytes += times({sizeof(float), slot.count});
  return work;
}

Work work_of(const UpdateJob& job) {
  Work work;
  for (const ParameterSlot& slot : job.slots) {
    work.bytes += times({3 * sizeof(float), slot.count}) +
                  bytes_in({{slot.first_moment, job.moment_dtype}, {slot.second_moment, job.moment_dtype}},
                           {2, slot.count});
  }
  return work;
}

}  // namespace halftape
