#include <halftape/ops.h>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

template <class Spec>
void run_over(const Array& table, const Array& indices, const Array& rows) {
  if (rows.numel() == 0) return;
  run(table.device(),
      Spec{EmbeddingSpec{std::is_same_v<Spec, EmbeddingGradSpec> ? table.buffer_to_change() : table.buffer(),
                         indices.buffer(), rows.buffer(), indices.numel(), table.size(0), table.size(1)}});
}

}  // namespace

Tensor embedding(const Tensor& indices, const Tensor& weight) {
  require_indices("embedding", indices.dtype());
  require_floating("embedding", weight.dtype());
  check(weight.dim() == 2, "embedding: expected a weight [count, width], got ", weight.shape());
  Op op("embedding", {weight, indices});
  const Array ids = arrays::contiguous(array_of(indices), DType::i64);
  op.save(ids);
  Array out = Array::empty(concat_shapes(ids.shape(), {weight.size(1)}), weight.dtype(), weight.device());
  run_over<EmbeddingSpec>(arrays::contiguous(array_of(weight)), ids, out);

  return op.finish(std::move(out), [](Backward& pass) {
    // A tied head has already made this gradient, and a second table of that size would set the peak.
    pass.add_into(0, compute_dtype(pass.input(0).dtype), [&](const Array& table) {
      run_over<EmbeddingGradSpec>(table, pass.saved(0), arrays::contiguous(pass.grad()));
    });
  });
}

}  // namespace halftape
