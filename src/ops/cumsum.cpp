#include <halftape/ops.h>

#include <algorithm>

#include "backend/indexing.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {

Tensor cumsum(const Tensor& x, int dim, std::optional<DType> dtype) {
  dim = wrap_dim("cumsum", dim, std::max(x.dim(), 1));
  const DType out =
      dtype.value_or(is_floating(x.dtype()) ? fp32_under_autocast(x.dtype(), x.device()) : DType::i64);
  // As in `sum`, a type applies to the elements, which matters only when it is not just a wider one.
  const bool widens = is_floating(out) == is_floating(x.dtype()) && promote_types(x.dtype(), out) == out;
  const Tensor terms = widens ? x : x.to(out);
  Op op("cumsum", {terms});
  op.depends_on(dim);
  return op.finish(arrays::cumsum(array_of(terms), dim, out, /*backwards=*/false), [dim](Backward& pass) {
    pass.give(0, arrays::cumsum(pass.grad(), dim, pass.input(0).dtype, /*backwards=*/true));
  });
}

}  // namespace halftape
