#include <halftape/ops.h>
#include <halftape/saving.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

using arrays::MapInput;

MapInput array_or(const Array& array, Scalar scalar) {
  return array.defined() ? MapInput(array) : MapInput(scalar);
}

MapInput input_of(const TensorOrScalar& x) {
  return x.tensor().defined() ? MapInput(array_of(x.tensor())) : MapInput(x.scalar());
}

Shape shape_of(const TensorOrScalar& x) { return x.tensor().defined() ? x.tensor().shape() : Shape(); }

Device device_of(std::string_view name, const TensorOrScalar& a, const TensorOrScalar& b) {
  check(a.tensor().defined() || b.tensor().defined(), name, ": expected a tensor, got two scalars");
  return (a.tensor().defined() ? a : b).tensor().device();
}

Op binary_op(std::string_view name, const TensorOrScalar& a, const TensorOrScalar& b) {
  Op op(name, {a.tensor(), b.tensor()});
  op.depends_on(a.scalar(), b.scalar());
  return op;
}

Array empty_result(std::string_view name, const TensorOrScalar& a, const TensorOrScalar& b, DType dtype) {
  return Array::empty(broadcast_shapes(name, shape_of(a), shape_of(b)), dtype, device_of(name, a, b));
}

Array combine(std::string_view name, fn::Functor functor, const TensorOrScalar& a, const TensorOrScalar& b,
              DType dtype) {
  Array out = empty_result(name, a, b, dtype);
  arrays::map_into(out, functor, {input_of(a), input_of(b)});
  return out;
}

/// Passes on functor(inputs...). Terms that a broadcast will sum are not rounded to half first.
void give_map(Backward& pass, int input, fn::Functor functor, arrays::MapInputs inputs) {
  if (!pass.needs(input)) return;
  const TensorMeta& meta = pass.input(input);
  const Shape& shape = pass.grad().shape();
  Array gradient =
      Array::empty(shape, shape == meta.shape ? meta.dtype : compute_dtype(meta.dtype), meta.device);
  arrays::map_into(gradient, functor, inputs);
  pass.give(input, std::move(gradient));
}

/// The gradient for one operand of a binary op: a functor of the incoming gradient and of what it `uses`.
struct Partial {
  enum class Uses { other, both };
  fn::Functor functor;
  Uses uses = Uses::both;
};

Tensor binary(std::string_view name, const TensorOrScalar& a, const TensorOrScalar& b, DType dtype,
              fn::Functor forward, Partial of_a, Partial of_b) {
  Op op = binary_op(name, a, b);
  op.save_if(op.needs_grad(1) || (op.needs_grad(0) && of_a.uses == Partial::Uses::both),
             array_or_none(a.tensor()));
  op.save_if(op.needs_grad(0) || (op.needs_grad(1) && of_b.uses == Partial::Uses::both),
             array_or_none(b.tensor()));
  const std::array scalars{a.scalar(), b.scalar()};
  return op.finish(
      combine(name, forward, a, b, dtype), [partials = std::array{of_a, of_b}, scalars](Backward& pass) {
        const std::array saved{pass.saved(0), pass.saved(1)};
        const std::array operands{array_or(saved[0], scalars[0]), array_or(saved[1], scalars[1])};
        for (const int i : {0, 1}) {
          const auto& [functor, uses] = partials[i];
          if (uses == Partial::Uses::other)
            give_map(pass, i, functor, {pass.grad(), operands[1 - i]});
          else
            give_map(pass, i, functor, {pass.grad(), operands[0], operands[1]});
        }
      });
}

Tensor logical(std::string_view name, fn::Functor functor, const Tensor& a, const Tensor& b) {
  check(a.dtype() == DType::boolean && b.dtype() == DType::boolean, name, ": expected booleans, got ",
        a.dtype(), " and ", b.dtype());
  return binary_op(name, a, b).add_output(combine(name, functor, a, b, DType::boolean));
}

Tensor compare(std::string_view name, fn::Functor functor, const TensorOrScalar& a, const TensorOrScalar& b) {
  Op op = binary_op(name, a, b);
  Array out = empty_result(name, a, b, DType::boolean);
  // Both sides are rounded to their common type first, so that a half tensor that holds 0.1 equals 0.1.
  const DType common = result_type(a, b);
  const auto rounded = [&](const TensorOrScalar& x) {
    if (x.tensor().defined())
      return is_floating(common) ? arrays::cast(array_of(x.tensor()), common) : array_of(x.tensor());
    return is_half(common) ? arrays::full({}, x.scalar(), common, out.device()) : Array();
  };
  arrays::map_into(out, functor, {array_or(rounded(a), a.scalar()), array_or(rounded(b), b.scalar())});
  return op.add_output(std::move(out));
}

/// `result_type` of three operands.
DType clamped_type(const Tensor& x, const TensorOrScalar& low, const TensorOrScalar& high) {
  const auto rank = [](const TensorOrScalar& y) {
    return y.tensor().defined() ? std::min(y.tensor().dim(), 1) : -1;
  };
  std::array<TensorOrScalar, 3> all{x, low, high};
  std::swap(*std::ranges::min_element(all, {}, rank), all[2]);
  const DType of_two = result_type(all[0], all[1]);
  const DType with_last = result_type(rank(all[0]) > rank(all[1]) ? all[0] : all[1], all[2]);
  if (rank(all[2]) == std::min(rank(all[0]), rank(all[1]))) return promote_types(of_two, with_last);
  // The last ranks below both others, so it counts only if it is of a higher kind than both.
  return of_two == DType::boolean || (is_floating(with_last) && !is_floating(of_two)) ? with_last : of_two;
}

/// A bound that every number of that type passes.
Scalar no_bound(DType dtype, bool upper) {
  using Integers = std::numeric_limits<std::int64_t>;
  if (is_floating(dtype)) return upper ? math::infinity<double> : -math::infinity<double>;
  return upper ? Integers::max() : Integers::min();
}

}  // namespace

Tensor add(const TensorOrScalar& a, const TensorOrScalar& b) {
  Op op = binary_op("add", a, b);
  Array sum = combine("add", fn::Add{}, a, b, result_type(a, b));
  // A half-precision branch that joins an FP32 stream.
  const bool rounds = op.needs_grad(1) && sum.dtype() == DType::f32 && is_half(b.tensor().dtype()) &&
                      b.tensor().shape() == sum.shape();
  if (rounds) op.rounds_gradient_to(b.tensor().dtype());
  return op.finish(std::move(sum), [rounds](Backward& pass) {
    if (rounds && pass.needs(1)) {
      pass.give(1, pass.take_grad_as(pass.input(1).dtype));
      return pass.give(0, std::move(pass.grad()));
    }
    if (pass.needs(0) && pass.needs(1)) pass.give(0, pass.grad());
    pass.give(pass.needs(1) ? 1 : 0, std::move(pass.grad()));
  });
}

Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b) {
  const DType dtype = result_type(a, b);
  check(dtype != DType::boolean, "sub: expected numbers, got booleans; use ne() for exclusive or");
  return binary_op("sub", a, b).finish(combine("sub", fn::Sub{}, a, b, dtype), [](Backward& pass) {
    give_map(pass, 1, fn::Mul{}, {pass.grad(), -1});
    pass.give(0, std::move(pass.grad()));
  });
}

Tensor mul(const TensorOrScalar& a, const TensorOrScalar& b) {
  const Partial times_other{fn::Mul{}, Partial::Uses::other};
  return binary("mul", a, b, result_type(a, b), fn::Mul{}, times_other, times_other);
}

Tensor div(const TensorOrScalar& a, const TensorOrScalar& b) {
  return binary("div", a, b, floating(result_type(a, b)), fn::Div{}, {fn::Div{}, Partial::Uses::other},
                {fn::DivGradDivisor{}});
}

Tensor pow(const TensorOrScalar& base, const TensorOrScalar& exponent) {
  const DType dtype = fp32_under_autocast(result_type(base, exponent), device_of("pow", base, exponent));
  return binary("pow", base, exponent, dtype, fn::Pow{}, {fn::PowGradBase{}}, {fn::PowGradExponent{}});
}

Tensor maximum(const TensorOrScalar& a, const TensorOrScalar& b) {
  return binary("maximum", a, b, result_type(a, b), fn::Maximum{}, {fn::GradIfGreater{}}, {fn::GradIfLess{}});
}

Tensor minimum(const TensorOrScalar& a, const TensorOrScalar& b) {
  return binary("minimum", a, b, result_type(a, b), fn::Minimum{}, {fn::GradIfLess{}}, {fn::GradIfGreater{}});
}

Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b) {
  check(condition.dtype() == DType::boolean, "where: expected a boolean condition, got ", condition.dtype());
  Op op("where", {a.tensor(), b.tensor(), condition});
  op.depends_on(a.scalar(), b.scalar());
  op.save(array_of(condition));
  const Shape shape =
      broadcast_shapes("where", condition.shape(), broadcast_shapes("where", shape_of(a), shape_of(b)));
  Array out = Array::empty(shape, result_type(a, b), condition.device());
  arrays::map_into(out, fn::Where{}, {array_of(condition), input_of(a), input_of(b)});
  return op.finish(std::move(out), [](Backward& pass) {
    const Array chosen = pass.saved(0);
    give_map(pass, 0, fn::Where{}, {chosen, pass.grad(), 0});
    give_map(pass, 1, fn::Where{}, {chosen, 0, pass.grad()});
  });
}

Tensor clamp(const Tensor& x, const std::optional<TensorOrScalar>& min,
             const std::optional<TensorOrScalar>& max) {
  check(min || max, "clamp: expected a min, a max or both, got neither");
  const DType dtype = clamped_type(x, min ? *min : *max, max ? *max : *min);
  const TensorOrScalar low = min.value_or(0);
  const TensorOrScalar high = max.value_or(0);
  broadcast_shapes("clamp", x.shape(),
                   broadcast_shapes("clamp", shape_of(low), shape_of(high)));  // Checks them.
  Op op("clamp", {x, low.tensor(), high.tensor()});
  op.depends_on(min.has_value(), max.has_value(), low.scalar(), high.scalar());
  const std::array operands{array_of(x), array_or_none(low.tensor()), array_or_none(high.tensor())};
  for (const Array& operand : operands) op.save(operand);

  const std::array bounds{min ? low.scalar() : no_bound(dtype, false),
                          max ? high.scalar() : no_bound(dtype, true)};
  const auto clamped = [bounds, dtype](const auto& from) {
    return arrays::map(fn::Clamp{}, dtype,
                       {from[0], array_or(from[1], bounds[0]), array_or(from[2], bounds[1])});
  };
  Array y = clamped(operands);
  if (save_policy().recompute_activations) op.offer_recipe(y, clamped);

  constexpr Scalar left_out = std::numeric_limits<double>::quiet_NaN();
  const std::array given{min ? low.scalar() : left_out, max ? high.scalar() : left_out};
  return op.finish(std::move(y), [given](Backward& pass) {
    const std::array saved{pass.saved(0), pass.saved(1), pass.saved(2)};
    const arrays::MapInputs inputs{pass.grad(), saved[0], array_or(saved[1], given[0]),
                                   array_or(saved[2], given[1])};
    const bool shares = saved[1].defined() || saved[2].defined();
    give_map(pass, 0, shares ? fn::Functor(fn::ClampGradSharing{}) : fn::ClampGrad{}, inputs);
    give_map(pass, 1, fn::ClampGradLow{}, inputs);
    give_map(pass, 2, fn::ClampGradHigh{}, inputs);
  });
}

Tensor clamp(const Tensor& x, const Tensor& min, const Tensor& max) {
  const auto bound = [](const Tensor& given) {
    return given.defined() ? std::optional<TensorOrScalar>(given) : std::nullopt;
  };
  return clamp(x, bound(min), bound(max));
}

Tensor operator&(const Tensor& a, const Tensor& b) { return logical("&", fn::Minimum{}, a, b); }
Tensor operator|(const Tensor& a, const Tensor& b) { return logical("|", fn::Maximum{}, a, b); }

Tensor eq(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("eq", fn::Equal{}, a, b); }
Tensor ne(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("ne", fn::NotEqual{}, a, b); }
Tensor lt(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("lt", fn::Less{}, a, b); }
Tensor le(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("le", fn::LessEqual{}, a, b); }
Tensor gt(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("gt", fn::Less{}, b, a); }
Tensor ge(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("ge", fn::LessEqual{}, b, a); }

}  // namespace halftape
