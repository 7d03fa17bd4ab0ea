#include <halftape/autograd.h>
#include <halftape/tensor.h>

#include <array>
#include <tuple>

#include "array/arguments.h"
#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/observer.h"
#include "ops/dtypes.h"
#include "saving/checkpoint.h"

namespace halftape {
namespace {

bool wants_gradient(const TensorOrScalar& x) { return x.tensor().defined() && x.tensor().requires_grad(); }

std::uint64_t lineage_of_operand(const TensorOrScalar& x) {
  return hash_all(x.scalar(), x.tensor().defined() ? array_of(x.tensor()).lineage() : 0);
}

/// An operand as it can be read while `target` is written. Undefined for a scalar.
Array source_for(std::string_view op, const Array& target, const TensorOrScalar& operand) {
  if (!operand.tensor().defined()) return {};
  const Array& source = array_of(operand.tensor());
  check(broadcasts_to(source.shape(), target.shape()), op, ": shape ", source.shape(),
        " does not broadcast to ", target.shape());
  // Another view of the target could be overwritten before it is read.
  return source.may_overlap(target) ? arrays::clone(source, source.dtype()) : source;
}

/// Checks the write, then calls `write(target, source arrays...)`, where an array is undefined for a scalar.
template <class Write, std::same_as<TensorOrScalar>... Others>
const Tensor& write_in_place(std::string_view op, const Tensor& self, const Write& write,
                             const Others&... others) {
  const Array& target = array_of(self);
  check(!is_grad_enabled() || !(self.requires_grad() || ... || wants_gradient(others)), op,
        ": writes in place are not recorded, so with a tensor that requires a gradient they need NoGrad or "
        "detach()");
  check(!target.overlaps_itself(), op, ": cannot write to an expanded tensor (strides ", target.strides(),
        ")");
  if (!prepare_write(target)) return self;

  const std::uint64_t cause = hash_all(op, target.lineage(), lineage_of_operand(others)...);
  const std::array sources{source_for(op, target, others)...};
  const Array before =
      Observer::any_needs(&ObserverNeeds::values) ? arrays::clone(target, target.dtype()) : Array();
  std::apply([&](const auto&... each) { write(target, each...); }, sources);
  target.storage().mark_written(cause);
  if (before.defined()) {
    Arguments arguments{{before}, {others.scalar()...}, true};
    arguments.arrays.insert(arguments.arrays.end(), sources.begin(), sources.end());
    Observer::tell(&Observer::on_result, op, arguments, target);
  }
  return self;
}

/// `source`, which must be on the target's device, or else the operand's number.
arrays::MapInput input_beside(std::string_view op, const Array& target, const Array& source,
                              const TensorOrScalar& operand) {
  if (!source.defined()) return operand.scalar();
  check(source.device() == target.device(), op, ": expected a tensor on ", target.device(), ", got one on ",
        source.device());
  return source;
}

const Tensor& combine(std::string_view op, const Tensor& self, fn::Functor functor,
                      const TensorOrScalar& other) {
  const DType dtype = std::holds_alternative<fn::Div>(functor) ? DType::f32 : result_type(self, other);
  check(is_floating(self.dtype()) || (!is_floating(dtype) && self.dtype() != DType::boolean), op, ": a ",
        dtype, " result cannot be written to a ", self.dtype(), " tensor");
  const auto write = [&](const Array& target, const Array& source) {
    arrays::map_into(target, functor, {target, input_beside(op, target, source, other)});
  };
  return write_in_place(op, self, write, other);
}

}  // namespace

const Tensor& Tensor::copy_(const Tensor& source) const {
  const auto write = [](const Array& target, const Array& values) {
    const bool moves_doubles = values.dtype() == DType::f64 && target.device().is_cuda();
    const Array converted = moves_doubles ? arrays::cast(values, target.dtype()) : values;
    arrays::copy(target, arrays::to_device(converted, target.device()));
  };
  return write_in_place("copy_", *this, write, TensorOrScalar(source));
}

const Tensor& Tensor::fill_(Scalar value) const {
  const auto write = [&](const Array& target, const Array&) { arrays::fill(target, value); };
  return write_in_place("fill_", *this, write, TensorOrScalar(value));
}

const Tensor& Tensor::lerp_(const Tensor& end, const TensorOrScalar& weight) const {
  require_floating("lerp_", dtype());
  const TensorOrScalar goal(end);
  const auto write = [&](const Array& target, const Array& to, const Array& share) {
    arrays::map_into(
        target, fn::Lerp{},
        {target, input_beside("lerp_", target, to, goal), input_beside("lerp_", target, share, weight)});
  };
  return write_in_place("lerp_", *this, write, goal, weight);
}

const Tensor& Tensor::add_(const TensorOrScalar& other) const {
  return combine("add_", *this, fn::Add{}, other);
}
const Tensor& Tensor::sub_(const TensorOrScalar& other) const {
  return combine("sub_", *this, fn::Sub{}, other);
}
const Tensor& Tensor::mul_(const TensorOrScalar& other) const {
  return combine("mul_", *this, fn::Mul{}, other);
}
const Tensor& Tensor::div_(const TensorOrScalar& other) const {
  return combine("div_", *this, fn::Div{}, other);
}

}  // namespace halftape
