#include <halftape/ops.h>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"
#include "ops/tables.h"

namespace halftape {
namespace {

/// Indices into a table of `table_rows`, and a row for each.
struct Lookup {
  /// For the rows of the table from `begin` to `end`, which lie at `slice`.
  EmbeddingSpec spec(Buffer slice, std::int64_t begin, std::int64_t end) const {
    return {slice, indices.buffer(), rows.buffer(), indices.numel(), table_rows, rows.size(-1), begin, end};
  }

  Array indices;
  Array rows;
  std::int64_t table_rows;
};

void look_up(const Lookup& lookup, const Array& table) {
  if (lookup.rows.numel() == 0) return;
  for_each_slice(table.size(0), arrays::rows_per_visit(table), [&](std::int64_t begin, std::int64_t end) {
    run(table.device(), lookup.spec(table.sliced(0, begin, end).buffer(), begin, end));
  });
}

/// A half `total` gets sums that are made in FP32, `step` rows at a time.
void add_to_table(const Lookup& lookup, const Array& total, std::int64_t step) {
  if (lookup.rows.numel() == 0) return;
  const bool rounds = is_half(total.dtype());
  step = std::min(step, arrays::rows_per_visit(total));
  for_each_slice(total.size(0), step, [&](std::int64_t begin, std::int64_t end) {
    const Array part = total.sliced(0, begin, end);
    const Array sums =
        rounds ? arrays::full(part.shape(), 0, DType::f32, part.device(), MemoryCategory::workspace) : part;
    run(part.device(), EmbeddingGradSpec{lookup.spec(sums.buffer_to_change(), begin, end)});
    if (rounds) arrays::map_into(part, fn::Add{}, {part, sums});
  });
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
  look_up({ids, out, weight.size(0)}, arrays::contiguous(array_of(weight)));

  // A large half table never has a whole gradient in FP32.
  const std::optional<std::int64_t> half_slice = is_half(weight.dtype()) ? slice_rows(weight) : std::nullopt;
  return op.finish(std::move(out), [half_slice](Backward& pass) {
    const DType dtype = pass.input(0).dtype;
    // A tied head has already made this gradient, and a second table of that size would set the peak.
    pass.add_into(0, half_slice ? dtype : compute_dtype(dtype), [&](const Array& total) {
      add_to_table({pass.saved(0), arrays::contiguous(pass.grad()), total.size(0)}, total,
                   half_slice.value_or(total.size(0)));
    });
  });
}

}  // namespace halftape
