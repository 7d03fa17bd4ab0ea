#include <halftape/tensor.h>

#include "backend/arrays.h"
#include "ops/op.h"

namespace halftape {
namespace {

Tensor copy_as(std::string_view name, const Tensor& x, DType dtype) {
  return Op(name, {x}).finish(arrays::clone(array_of(x), dtype),
                              [](Backward& pass) { pass.give(0, std::move(pass.grad())); });
}

}  // namespace

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this : copy_as("cast", *this, dtype);
}
Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }
Tensor Tensor::clone() const { return copy_as("clone", *this, dtype()); }

Tensor Tensor::to(Device device) const {
  if (device == this->device()) return *this;
  return Op("to_device", {*this}).finish(arrays::to_device(array_of(*this), device), [](Backward& pass) {
    pass.give(0, arrays::to_device(pass.grad(), pass.input(0).device, pass.category(0)));
  });
}

}  // namespace halftape
