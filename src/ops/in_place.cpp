#include <halftape/autograd.h>
#include <halftape/tensor.h>

#include "array/arguments.h"
#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/observer.h"
#include "ops/dtypes.h"
#include "saving/checkpoint.h"

namespace halftape {
namespace {

/// Checks the write, then calls `write(target, source array)`, where the array is undefined for a scalar.
template <class Write>
const Tensor& write_in_place(std::string_view op, const Tensor& self, const TensorOrScalar& other,
                             const Write& write) {
  const Array& target = array_of(self);
  Array source = array_or_none(other.tensor());
  check(!is_grad_enabled() || !(self.requires_grad() || (source.defined() && other.tensor().requires_grad())),
        op,
        ": writes in place are not recorded, so with a tensor that requires a gradient they need NoGrad or "
        "detach()");
  check(!target.overlaps_itself(), op, ": cannot write to an expanded tensor (strides ", target.strides(),
        ")");
  if (!prepare_write(target)) return self;

  const std::uint64_t cause =
      hash_all(op, target.lineage(), other.scalar(), source.defined() ? source.lineage() : 0);
  if (source.defined()) {
    check(broadcasts_to(source.shape(), target.shape()), op, ": shape ", source.shape(),
          " does not broadcast to ", target.shape());

    // Another view of the target could be overwritten before it is read.
    if (source.may_overlap(target)) source = arrays::clone(source, source.dtype());
  }
  const Array before =
      Observer::any_needs(&ObserverNeeds::values) ? arrays::clone(target, target.dtype()) : Array();
  write(target, source);
  target.storage().mark_written(cause);
  if (before.defined()) {
    const Arguments arguments{{before, source}, {other.scalar()}, true};
    Observer::tell(&Observer::on_result, op, arguments, target);
  }
  return self;
}

const Tensor& combine(std::string_view op, const Tensor& self, fn::Functor functor,
                      const TensorOrScalar& other) {
  const DType dtype = std::holds_alternative<fn::Div>(functor) ? DType::f32 : result_type(self, other);
  check(is_floating(self.dtype()) || (!is_floating(dtype) && self.dtype() != DType::boolean), op, ": a ",
        dtype, " result cannot be written to a ", self.dtype(), " tensor");
  return write_in_place(op, self, other, [&](const Array& target, const Array& source) {
    if (!source.defined()) return arrays::map_into(target, functor, {target, other.scalar()});
    check(source.device() == target.device(), op, ": expected a tensor on ", target.device(), ", got one on ",
          source.device());
    arrays::map_into(target, functor, {target, source});
  });
}

}  // namespace

const Tensor& Tensor::copy_(const Tensor& source) const {
  return write_in_place("copy_", *this, source, [](const Array& target, const Array& values) {
    const bool moves_doubles = values.dtype() == DType::f64 && target.device().is_cuda();
    const Array converted = moves_doubles ? arrays::cast(values, target.dtype()) : values;
    arrays::copy(target, arrays::to_device(converted, target.device()));
  });
}

const Tensor& Tensor::fill_(Scalar value) const {
  return write_in_place("fill_", *this, value,
                        [&](const Array& target, const Array&) { arrays::fill(target, value); });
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
