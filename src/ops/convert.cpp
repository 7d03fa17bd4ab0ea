#include <halftape/autocast.h>
#include <halftape/tensor.h>

#include "autograd/op.h"
#include "backend/arrays.h"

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

AutocastOptions detail::scope_options(const AutocastTensorsOptions& options) {
  AutocastOptions scope{.dtype = options.dtype, .enabled = options.enabled, .cache = options.cache};
  if (options.device) scope.devices = {*options.device};
  return scope;
}

Tensor detail::convert_for_scope(const Tensor& tensor, std::optional<Device> device) {
  if (!tensor.defined()) return tensor;
  const Device target = device.value_or(tensor.device());
  if (!is_floating(tensor.dtype())) return tensor.to(target);
  return tensor.to(autocast_dtype(target).value_or(DType::f32)).to(target);
}

}  // namespace halftape
