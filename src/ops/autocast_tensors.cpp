#include <halftape/autocast.h>

namespace halftape {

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
