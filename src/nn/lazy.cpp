#include "nn/lazy.h"

#include <halftape/nn/lazy.h>

#include <algorithm>
#include <map>

#include "autograd/node.h"
#include "core/state.h"
#include "core/text.h"
#include "nn/evaluating.h"
#include "nn/init.h"
#include "nn/preserved_buffers.h"
#include "saving/checkpoint.h"

namespace halftape::nn {
namespace {

/// During a dummy forward: each lazy buffer, and once it has them its first values.
using FirstValues = std::map<const TensorImpl*, Tensor>;
thread_local FirstValues* first_values = nullptr;

/// Either may have been loaded already.
void initialize(const Tensor& weight, const Tensor& bias, std::int64_t inputs) {
  if (is_lazy(weight)) {
    Shape shape = declared_shape(weight);
    shape[1] = inputs;
    materialize(weight, uniform_for(shape, shape));
  }
  if (is_lazy(bias)) materialize(bias, uniform_for(declared_shape(bias), weight.shape()));
}

}  // namespace

Tensor make_lazy(const Shape& shape) {
  check(std::ranges::all_of(shape, [](std::int64_t size) { return size >= -1; }),
        "Module: expected a lazy shape of sizes and -1s, got ", shape);
  Tensor tensor = empty({0});
  tensor.impl().lazy_shape = std::make_shared<Shape>(shape);
  return tensor;
}

bool is_lazy(const Tensor& tensor) { return tensor.defined() && tensor.impl().lazy_shape != nullptr; }

const Shape& declared_shape(const Tensor& tensor) {
  return is_lazy(tensor) ? *tensor.impl().lazy_shape : tensor.shape();
}

bool matches_declared(const Shape& shape, const Shape& declared) {
  return std::ranges::equal(
      shape, declared, [](std::int64_t size, std::int64_t wanted) { return wanted == -1 || size == wanted; });
}

void materialize(const Tensor& lazy, const Tensor& values) {
  check(is_lazy(lazy), "materialize: the ", lazy.shape(), " tensor is not lazy");
  check(matches_declared(values.shape(), declared_shape(lazy)), "materialize: expected values of shape ",
        declared_shape(lazy), ", got ", values.shape());
  // The replay would not draw the weights again, so its random numbers would differ.
  check(!in_checkpoint(),
        "materialize: a lazy module cannot start in a checkpoint; call materialize_lazy_params");
  array_of(lazy).storage().require_own_pool("materialize", "call materialize_lazy_params first");
  const Tensor own = empty(values.shape(), {lazy.dtype(), lazy.device()}).copy_(values.detach());
  array_of(own).storage().set_category(MemoryCategory::weights);
  TensorImpl& impl = lazy.impl();
  impl.array = array_of(own);
  impl.lazy_shape.reset();
  if (first_values != nullptr && first_values->contains(&impl)) (*first_values)[&impl] = own.clone();
  if (impl.leaf() != nullptr) impl.edge.node->outputs[0] = TensorMeta::of(impl.array);
}

Tensor LazyLinear::forward(const Tensor& x) {
  check(x.dim() >= 1, "LazyLinear: expected x [..., in], got ", x.shape());
  initialize(weight(), bias(), x.size(-1));
  return Linear::forward(x);
}

Tensor LazyConv2d::forward(const Tensor& x) {
  check(x.dim() == 3 || x.dim() == 4, "LazyConv2d: expected [batch, channels, height, width], got ",
        x.shape());
  check(x.size(-3) % groups() == 0, "LazyConv2d: expected channels that ", groups(), " groups divide, got ",
        x.shape());
  initialize(weight(), bias(), x.size(-3) / groups());
  return Conv2d::forward(x);
}

}  // namespace halftape::nn

bool halftape::detail::materialize_by(nn::Module& model, const std::function<void()>& run) {
  if (model.lazy_names().empty()) return false;
  const NoGrad guard;
  const nn::Evaluating evaluating(model);
  // Evaluation mode does not stop every running statistic.
  nn::FirstValues firsts;
  for (const Tensor& buffer : model.buffers()) {
    if (nn::is_lazy(buffer)) firsts[&buffer.impl()];
  }
  const ScopedValue noting(nn::first_values, &firsts);
  nn::preserving_buffers(model, run);
  for (const Tensor& buffer : model.buffers()) {
    if (const Tensor& first = firsts[&buffer.impl()]; first.defined()) buffer.copy_(first);
  }
  const std::vector<std::string> unreached = model.lazy_names();
  check(unreached.empty(), "materialize_lazy_params: the example never reached ", listing(unreached));
  return true;
}
