// Lesson 2, a custom function: docs/course/2_custom_function.md. Given a path, it writes its graphs there.

#include <halftape/halftape.h>

#include <fstream>
#include <iostream>

namespace ht = halftape;

namespace {

ht::Tensor squashed(const ht::Tensor& x) { return ht::tanh(ht::log(1 + ht::exp(x))); }
ht::Tensor composed_mish(const ht::Tensor& x) { return x * squashed(x); }

ht::Function custom_mish() {
  return {.name = "mish",
          .forward = [](ht::ForwardContext& context, const ht::Tensors& inputs) -> ht::Tensors {
            context.save_for_backward(inputs);
            return {composed_mish(inputs[0])};  // Nothing is recorded in here.
          },
          .backward = [](const ht::BackwardContext& context, const ht::Tensors& grads) -> ht::Tensors {
            const ht::Tensor& x = context.saved_tensors()[0];
            const ht::Tensor t = squashed(x);
            return {grads[0] * (t + x * (1 - t * t) * ht::sigmoid(x))};
          }};
}

void check_the_gradient(const ht::Function& mish) {
  const ht::Tensor x =
      ht::from_vector({-1.0, 0.5, 2.0}, {3}, {.dtype = ht::DType::f64, .requires_grad = true});
  try {
    ht::gradcheck(mish, {x});
    std::cout << "gradcheck passes\n";
  } catch (const ht::Error& error) {
    std::cout << error.what() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const ht::Function mish = custom_mish();
  const ht::Tensor x = ht::randn({256, 1024}, {.requires_grad = true});
  const ht::Tensor composed = composed_mish(x);
  const ht::Tensor custom = mish({x})[0];
  std::cout << "composed keeps " << ht::format_bytes(ht::Tape(composed).bytes(ht::Saving::kept)) << '\n';
  std::cout << "custom keeps " << ht::format_bytes(ht::Tape(custom).bytes(ht::Saving::kept)) << "\n\n";
  if (argc > 1) {
    std::ofstream graphs(argv[1]);
    for (const ht::Tensor& y : {composed, custom})
      graphs << ht::to_graphviz(ht::Tape(y, {.names = {{"x", x}}}));
  }

  check_the_gradient(mish);
  ht::Function careless = mish;
  careless.backward = [](const ht::BackwardContext& context, const ht::Tensors& grads) -> ht::Tensors {
    return {grads[0] * squashed(context.saved_tensors()[0])};  // Half of the product rule.
  };
  check_the_gradient(careless);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
