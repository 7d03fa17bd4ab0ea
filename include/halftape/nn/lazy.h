#pragma once

#include <halftape/nn/conv.h>
#include <halftape/nn/layers.h>

#include <cstdint>
#include <functional>
#include <type_traits>

// A lazy tensor gets its size from its module's first input, or from a state dict.

#pragma GCC visibility push(default)
namespace halftape::nn {

/// Whether it came from `register_lazy_parameter` or `register_lazy_buffer`, and has no values yet.
bool is_lazy(const Tensor& tensor);
/// Gives a lazy tensor a copy of `values`, in its own type and on its own device. Every handle to it follows.
void materialize(const Tensor& lazy, const Tensor& values);

class LazyLinear : public Linear {
 public:
  explicit LazyLinear(std::int64_t out_features, LinearOptions options = {})
      : Linear(Lazy{}, out_features, options) {}
  Tensor forward(const Tensor& x) override;
};

class LazyConv2d : public Conv2d {
 public:
  LazyConv2d(std::int64_t out_channels, Size2d kernel_size, const Conv2dModuleOptions& options = {})
      : Conv2d(Lazy{}, out_channels, kernel_size, options) {}
  Tensor forward(const Tensor& x) override;
};

}  // namespace halftape::nn

namespace halftape {

namespace detail {
bool materialize_by(nn::Module& model, const std::function<void()>& run);
}

/// If the model has lazy tensors, runs it once in evaluation mode with no tape, and returns true. Its buffers
/// and modes are left as they were. A lazy tensor that the run does not reach is named in an error.
///
/// `example` is an input, a callable that returns one, or a callable that runs the model itself.
/// A callable is invoked only if something is lazy.
template <class Example>
bool materialize_lazy_params(nn::Module& model, Example&& example) {
  return detail::materialize_by(model, [&] {
    if constexpr (!std::is_invocable_v<Example&>)
      model(example);
    else if constexpr (std::is_void_v<std::invoke_result_t<Example&>>)
      example();
    else if (const Tensor input = example(); !model.lazy_names().empty())
      model(input);
  });
}

}  // namespace halftape
#pragma GCC visibility pop
