#include <halftape/factories.h>
#include <halftape/ops.h>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"
#include "ops/reduced.h"

namespace halftape {
namespace {

using Kind = ReduceSpec::Kind;

Tensor scaled_sum(std::string_view name, const Tensor& x, const Reduced& reduced, DType dtype, double scale) {
  Op op(name, {x});
  op.depends_on(reduced.dims);
  return op.finish(reduced.apply(Kind::sum, x, dtype, scale), [kept = reduced.kept, scale](Backward& pass) {
    const TensorMeta& meta = pass.input(0);
    const Array grad = arrays::reshape(pass.grad(), kept);
    const Array each =
        scale == 1 ? arrays::cast(grad, meta.dtype) : arrays::map(fn::Mul{}, meta.dtype, {grad, scale});
    pass.give(0, each.expanded(meta.shape));
  });
}

struct Extreme {
  std::string_view noun;
  std::string_view name;
  std::string_view index_name;
  Kind value;
  Kind index;
};

constexpr Extreme the_maximum{"maximum", "max", "argmax", Kind::max, Kind::argmax};
constexpr Extreme the_minimum{"minimum", "min", "argmin", Kind::min, Kind::argmin};

Reduced non_empty(std::string_view op, const Extreme& extreme, const Tensor& x, const Dims& dims,
                  bool keepdim) {
  Reduced reduced(op, x.shape(), dims, keepdim);
  check(reduced.count > 0, op, ": there is no ", extreme.noun, " along an empty dimension of ", x.shape());
  return reduced;
}

Tensor index_of_extreme(const Extreme& extreme, const Tensor& x, const Dims& dims, bool keepdim) {
  Op op(extreme.index_name, {x});
  op.depends_on(dims);
  return op.add_output(
      non_empty(extreme.index_name, extreme, x, dims, keepdim).apply(extreme.index, x, DType::i64));
}

Tensor extreme_of_all(const Extreme& extreme, const Tensor& x) {
  Op op(extreme.name, {x});
  Array peak = non_empty(extreme.name, extreme, x, {}, false).apply(extreme.value, x, x.dtype());
  op.save(array_of(x));
  op.save(peak);
  return op.finish(std::move(peak), [](Backward& pass) {
    const DType dtype = pass.input(0).dtype;
    const Array values = pass.saved(0);
    const Array ties = arrays::map(fn::Equal{}, DType::boolean, {values, pass.saved(1)});
    // A NaN is the extreme, though it equals nothing.
    arrays::map_into(ties, fn::Maximum{},
                     {ties, arrays::map(fn::NotEqual{}, DType::boolean, {values, values})});
    const Array share = arrays::map(fn::Div{}, dtype, {pass.grad(), arrays::sum_to(ties, {}, DType::i64)});
    pass.give(0, arrays::map(fn::Where{}, dtype, {ties, share, 0}));
  });
}

MaxResult extreme_along(const Extreme& extreme, const Tensor& x, int dim, bool keepdim) {
  const Reduced reduced = non_empty(extreme.name, extreme, x, {dim}, keepdim);
  const Tensor indices = index_of_extreme(extreme, x, {dim}, keepdim);
  Op op(extreme.name, {x});
  op.depends_on(dim);
  op.save(array_of(indices));
  const Tensor values = op.finish(reduced.apply(extreme.value, x, x.dtype()), [reduced](Backward& pass) {
    const TensorMeta& meta = pass.input(0);
    Shape along_dim = meta.shape;
    for (int i = 0; i < along_dim.size(); ++i) along_dim[i] = i == reduced.dims[0] ? reduced.count : 1;
    const Array positions =
        arrays::reshape(array_of(arange(reduced.count, {.device = meta.device})), along_dim);
    const Array won =
        arrays::map(fn::Equal{}, DType::boolean, {positions, arrays::reshape(pass.saved(0), reduced.kept)});
    pass.give(0, arrays::map(fn::Where{}, meta.dtype, {won, arrays::reshape(pass.grad(), reduced.kept), 0}));
  });
  return {values, indices};
}

}  // namespace

Tensor sum(const Tensor& x, std::optional<DType> dtype) { return sum(x, Dims(), false, dtype); }

Tensor sum(const Tensor& x, int dim, bool keepdim, std::optional<DType> dtype) {
  return sum(x, Dims{dim}, keepdim, dtype);
}

Tensor sum(const Tensor& x, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  const DType out =
      dtype.value_or(is_floating(x.dtype()) ? fp32_under_autocast(x.dtype(), x.device()) : DType::i64);
  // As in PyTorch a type applies to the elements, which matters only when it is not just a wider one.
  const bool widens = is_floating(out) == is_floating(x.dtype()) && promote_types(x.dtype(), out) == out;
  return scaled_sum("sum", widens ? x : x.to(out), Reduced("sum", x.shape(), dims, keepdim), out, 1);
}

Tensor mean(const Tensor& x) { return mean(x, Dims()); }
Tensor mean(const Tensor& x, int dim, bool keepdim) { return mean(x, Dims{dim}, keepdim); }

Tensor mean(const Tensor& x, const Dims& dims, bool keepdim) {
  require_floating("mean", x.dtype());
  const Reduced reduced("mean", x.shape(), dims, keepdim);
  return scaled_sum("mean", x, reduced, x.dtype(), 1 / static_cast<double>(reduced.count));
}

Tensor max(const Tensor& x) { return extreme_of_all(the_maximum, x); }
MaxResult max(const Tensor& x, int dim, bool keepdim) { return extreme_along(the_maximum, x, dim, keepdim); }
Tensor argmax(const Tensor& x) { return index_of_extreme(the_maximum, x, {}, false); }
Tensor argmax(const Tensor& x, int dim, bool keepdim) {
  return index_of_extreme(the_maximum, x, {dim}, keepdim);
}

Tensor min(const Tensor& x) { return extreme_of_all(the_minimum, x); }
MinResult min(const Tensor& x, int dim, bool keepdim) { return extreme_along(the_minimum, x, dim, keepdim); }
Tensor argmin(const Tensor& x) { return index_of_extreme(the_minimum, x, {}, false); }
Tensor argmin(const Tensor& x, int dim, bool keepdim) {
  return index_of_extreme(the_minimum, x, {dim}, keepdim);
}

}  // namespace halftape
