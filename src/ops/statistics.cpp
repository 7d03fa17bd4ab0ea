#include "backend/statistics.h"

#include <halftape/ops.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"
#include "ops/reduced.h"

namespace halftape {
namespace {

/// What the gradient of a statistic works with. `grad` and `y` have the reduced sizes set to 1.
struct Summarized {
  Array grad;
  Array x;
  Array y;
  const Dims& dims;
};

/// `gradient(out, summarized)` fills `out`, which may be the saved input itself. Its `y` is the statistic
/// `of_backward`, or else the result. A half result is too coarse for that, and is worked out again.
template <class Gradient>
Tensor summarizing_op(Op& op, const Tensor& x, const Reduced& reduced, DType dtype,
                      const math::Statistic& statistic, const std::optional<math::Statistic>& of_backward,
                      Gradient gradient) {
  op.depends_on(reduced.dims);
  op.save(array_of(x));
  const Array y = arrays::summarize(statistic, array_of(x), reduced.dims, dtype);
  op.save(of_backward || is_half(dtype) ? Array() : y);
  return op.finish(arrays::reshape(y, reduced.result), [reduced, needed = of_backward.value_or(statistic),
                                                        gradient](Backward& pass) {
    Summarized all{arrays::reshape(pass.grad(), reduced.kept), pass.saved(0), pass.saved(1), reduced.dims};
    if (!all.y.defined())
      all.y = arrays::summarize(needed, all.x, reduced.dims, compute_dtype(all.x.dtype()));
    Array grad_x = arrays::reuse_or_empty(all.x, all.x.dtype());
    gradient(grad_x, all);
    all.x = {};
    pass.give(0, std::move(grad_x));
  });
}

void variance_gradient(const Array& out, const Summarized& all, double divisor) {
  if (out.numel() == 0) return;
  Array first = all.x;
  for (const std::int64_t dim : all.dims) first = first.sliced(static_cast<int>(dim), 0, 1);
  first = arrays::clone(first, first.dtype());  // `out` may overwrite it.
  const Array factor = arrays::map(fn::Mul{}, all.y.dtype(), {all.grad, 2 / divisor});
  arrays::map_into(out, fn::VarGrad{}, {factor, all.x, first, all.y});
}

void norm_gradient(const Array& out, const Summarized& all, double p) {
  if (p == 0) return arrays::fill(out, 0);
  if (p == 1) return arrays::map_into(out, fn::AbsGrad{}, {all.grad, all.x});
  if (p == 2) return arrays::map_into(out, fn::EuclideanNormGrad{}, {all.grad, all.x, all.y});
  if (!std::isinf(p)) return arrays::map_into(out, fn::NormGrad{}, {all.grad, all.x, all.y, p});
  // Ties share the gradient evenly.
  const Array ties = arrays::map(fn::SetsNorm{}, DType::boolean, {all.x, all.y});
  const Array counts = arrays::reduce(ReduceSpec::Kind::sum, ties, all.dims, DType::i64);
  arrays::map_into(out, fn::AbsGrad{}, {arrays::map(fn::Div{}, all.y.dtype(), {all.grad, counts}), all.x});
  arrays::map_into(out, fn::Where{}, {ties, out, 0});
}

}  // namespace

Tensor var(const Tensor& x, const VarOptions& options) { return var(x, Dims(), options); }
Tensor var(const Tensor& x, int dim, const VarOptions& options) { return var(x, Dims{dim}, options); }

Tensor var(const Tensor& x, const Dims& dims, const VarOptions& options) {
  require_floating("var", x.dtype());
  const Reduced reduced("var", x.shape(), dims, options.keepdim);
  const double divisor = std::max(static_cast<double>(reduced.count) - options.correction, 0.0);
  Op op("var", {x});
  op.depends_on(options.correction);
  return summarizing_op(
      op, x, reduced, x.dtype(), math::Variance{divisor}, math::Variance{.gives_mean = true},
      [divisor](const Array& out, const Summarized& all) { variance_gradient(out, all, divisor); });
}

Tensor logsumexp(const Tensor& x, int dim, bool keepdim) { return logsumexp(x, Dims{dim}, keepdim); }

Tensor logsumexp(const Tensor& x, const Dims& dims, bool keepdim) {
  const Reduced reduced("logsumexp", x.shape(), dims, keepdim);
  Op op("logsumexp", {x});
  return summarizing_op(op, x, reduced, fp32_under_autocast(floating(x.dtype()), x.device()),
                        math::LogSumExp{}, {}, [](const Array& out, const Summarized& all) {
                          arrays::map_into(out, fn::LogSumExpGrad{}, {all.grad, all.x, all.y});
                        });
}

Tensor norm(const Tensor& x, double p) { return norm(x, p, Dims()); }
Tensor norm(const Tensor& x, double p, int dim, bool keepdim) { return norm(x, p, Dims{dim}, keepdim); }

Tensor norm(const Tensor& x, double p, const Dims& dims, bool keepdim) {
  require_floating("norm", x.dtype());
  check(!std::isnan(p), "norm: expected a number for p, got NaN");
  const Reduced reduced("norm", x.shape(), dims, keepdim);
  check(reduced.count > 0 || (p >= 0 && !std::isinf(p)), "norm: there is none of order ", p,
        " along an empty dimension of ", x.shape());
  Op op("norm", {x});
  op.depends_on(p);
  return summarizing_op(op, x, reduced, fp32_under_autocast(x.dtype(), x.device()), math::Norm<double>{p}, {},
                        [p](const Array& out, const Summarized& all) { norm_gradient(out, all, p); });
}

}  // namespace halftape
