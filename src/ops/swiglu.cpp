#include <halftape/ops.h>
#include <halftape/saving.h>

#include <utility>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {

Tensor swiglu(const Tensor& gate, const Tensor& up) {
  check(gate.shape() == up.shape(), "swiglu: expected a gate and an up of one shape, got ", gate.shape(),
        " and ", up.shape());
  Op op("swiglu", {gate, up});
  const DType dtype = promote_types(floating(gate.dtype()), up.dtype());
  op.save(array_of(gate));
  op.save(array_of(up));
  Array y = arrays::map(fn::Swiglu{}, dtype, {array_of(gate), array_of(up)});
  if (save_policy().recompute_activations)
    op.offer_recipe(y, [dtype](const auto& saved) {
      return arrays::map(fn::Swiglu{}, dtype, {saved[0], saved[1]});
    });

  // Each gradient takes the place of an array that it is the last to read.
  return op.finish(std::move(y), [](Backward& pass) {
    const Array gate_values = pass.saved(0);
    if (pass.needs(0)) {
      Array up_values = pass.saved(1);
      Array grad_gate = arrays::reuse_or_empty(up_values, pass.input(0).dtype);
      arrays::map_into(grad_gate, fn::SwigluGradGate{},
                       {pass.grad(), gate_values, std::exchange(up_values, {})});
      pass.give(0, std::move(grad_gate));
    }
    if (!pass.needs(1)) return;
    Array grad_up = arrays::reuse_or_empty(pass.grad(), pass.input(1).dtype);
    arrays::map_into(grad_up, fn::Swiglu{}, {gate_values, std::exchange(pass.grad(), {})});
    pass.give(1, std::move(grad_up));
  });
}

}  // namespace halftape
