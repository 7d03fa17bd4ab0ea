#include "support/tensors.h"

namespace halftape {
namespace {

HT_DEVICE_SUITE(BackwardPasses);

TEST_P(BackwardPasses, AccumulatesOverUsesAndPasses) {
  const Tensor x = parameter({1, 2});
  const Tensor y = x * x;
  const Tensor seed = data({1, 10});
  const Tensor z = y + y * x;
  z.backward(seed, {.retain_graph = true});
  EXPECT_THAT(values_of(x.grad()), ElementsAre(5, 160));
  z.backward(seed);
  EXPECT_THAT(values_of(x.grad()), ElementsAre(10, 320));
  EXPECT_THAT(values_of(seed), ElementsAre(1, 10));
  EXPECT_ERROR(z.backward(seed), "retain_graph");
  EXPECT_THAT(values_of(x.grad()), ElementsAre(10, 320));
}

TEST_P(BackwardPasses, AViewCanServeManyPasses) {
  const Tensor w = parameter({1, 2});
  const Tensor first = slice(w, 0, 0, 1);
  for (int pass = 0; pass < 2; ++pass) (first * first).backward();
  EXPECT_THAT(values_of(w.grad()), ElementsAre(4, 0));
}

TEST_P(BackwardPasses, LeavesNeverShareAGradient) {
  const Tensor a = parameter({1});
  const Tensor b = parameter({1});
  const Tensor seed = data({1});
  (a + b).backward(seed);
  (a * 2).backward(seed);
  EXPECT_THAT(values_of(cat({a.grad(), b.grad(), seed})), ElementsAre(3, 1, 1));
}

TEST_P(BackwardPasses, GradReturnsWithoutTouchingLeaves) {
  const Tensor x = parameter({3});
  const Tensor unused = parameter({1});
  const Tensor square = x * x;
  const Tensors grads = grad({square * 2, square}, {x, square, unused},
                             {.grad_outputs = {data({10}), {}}, .retain_graph = true, .allow_unused = true});
  EXPECT_EQ(grads[0].item<float>(), 126);
  EXPECT_EQ(grads[1].item<float>(), 21);
  EXPECT_FALSE(grads[2].defined());
  EXPECT_FALSE(x.grad().defined());
  EXPECT_ERROR(grad({square}, {unused}), "allow_unused");
}

TEST_P(BackwardPasses, NoGradAndDetachRecordNothing) {
  const Tensor x = parameter({2});
  EXPECT_FALSE(no_grad([](const Tensor& t) { return t * t; })(x).requires_grad());
  (x * x.detach()).backward();
  EXPECT_EQ(x.grad().item<float>(), 2);
  EXPECT_ERROR((x * x).set_requires_grad(false), "detach");
  EXPECT_ERROR(indices({1}).set_requires_grad(), "floating");
  EXPECT_ERROR((parameter({1, 2}) * 2).backward(), "needs a seed");
  EXPECT_ERROR((x * 2).backward(data({1, 2})), "expected a seed of shape [1]");
}

TEST_P(BackwardPasses, DoubleBackwardIsAClearError) {
  const Tensor x = parameter({2});
  EXPECT_ERROR((x * x).backward({.create_graph = true}), "double backward");
  EXPECT_ERROR(grad({x * x}, {x}, {.create_graph = true}), "double backward");
  EXPECT_ERROR(grad({x * x}, {x})[0].backward(), "double backward");
}

TEST_P(BackwardPasses, AWriteToASavedTensorIsAnError) {
  const Tensor x = parameter({1, 2});
  const Tensor factor = data({3, 4});
  const Tensor product = sum(x * factor);
  const Tensor total = sum(x + factor);
  slice(factor, 0, 1, 2).fill_(0);
  EXPECT_ERROR(product.backward(), "that mul saved has been written in place");
  total.backward();
  EXPECT_THAT(values_of(x.grad()), Each(1));
}

TEST_P(BackwardPasses, KeepsOnlyWhatBackwardNeedsAndFreesAsItGoes) {
  constexpr std::size_t bytes = 1000 * sizeof(float);
  const Tensor x = ones({1000}, trainable());
  const std::size_t start = live_bytes();
  Tensor y = x;
  for (int i = 0; i < 10; ++i) y = tanh(y * 2 + 1);
  EXPECT_EQ(live_bytes() - start, 10 * bytes);
  reset_peak_memory(device());
  y.backward(x.detach());
  EXPECT_LE(memory_stats(device()).peak_bytes - start, 12 * bytes);
  EXPECT_EQ(live_bytes() - start, 2 * bytes);
}

TEST_P(BackwardPasses, AMillionOpsNeitherOverflowNorLeak) {
  const Tensor x = parameter({1});
  const std::size_t start = live_bytes();
  for (const bool backward : {false, true}) {
    Tensor y = x;
    // Views make the tape long without a launch for each node.
    for (int i = 0; i < 1'000'000; ++i) y = i % 1000 == 0 ? relu(y) : reshape(y, {1});
    if (!backward) continue;
    y.backward();
    EXPECT_EQ(x.grad().item<float>(), 1);
    x.set_grad({});
  }
  EXPECT_EQ(live_bytes(), start);
}

HT_DEVICE_SUITE(CustomFunction);

/// (a, b) to (a b, a + b, the index of a's peak).
Function product_and_sum() {
  return {"product_and_sum",
          [](ForwardContext& context, const Tensors& x) -> Tensors {
            context.save_for_backward(x);
            return {x[0] * x[1], x[0] + x[1], argmax(x[0])};
          },
          [](const BackwardContext& context, const Tensors& grads) -> Tensors {
            const Tensors& x = context.saved_tensors();
            return {grads[0] * x[1] + grads[1],
                    context.needs_input_grad(1) ? grads[0] * x[0] + grads[1] : Tensor()};
          }};
}

TEST_P(CustomFunction, HasSeveralInputsAndOutputs) {
  const Tensor a = parameter({2});
  const Tensor b = parameter({3});
  Tensors y = product_and_sum()({a, b});
  EXPECT_FALSE(y[2].requires_grad());
  (y[0] + 10 * y[1]).backward();
  EXPECT_THAT(values_of(cat({a.grad(), b.grad()})), ElementsAre(13, 12));

  y = checkpoint(product_and_sum(), Tensors{a, b.detach()});
  EXPECT_EQ(grad({y[0]}, {a})[0].item<float>(), 3);

  y = product_and_sum()({a, b});
  b.detach().fill_(0);
  EXPECT_ERROR(y[0].backward(), "that product_and_sum saved");
}

TEST_P(CustomFunction, BackwardRunsUnderTheForwardsAutocast) {
  std::vector<std::optional<DType>> seen;
  const Function probe{"probe", [](ForwardContext&, const Tensors& x) { return x; },
                       [&](const BackwardContext&, const Tensors& grads) {
                         seen.push_back(autocast_dtype(device()));
                         EXPECT_FALSE(is_grad_enabled());
                         return grads;
                       }};
  const Tensor x = parameter({1});
  const Tensor y = autocast(probe, {.dtype = DType::f16})(probe({x}))[0];
  const Autocast other(DType::bf16);
  y.backward();
  EXPECT_THAT(seen, ElementsAre(DType::f16, std::nullopt));
  EXPECT_TRUE(x.is_leaf());
}

TEST_P(CustomFunction, WrongGradientsAreErrors) {
  const auto returning = [](const Tensors& grads) {
    const Function wrong{"wrong",
                         [](ForwardContext& context, const Tensors& x) -> Tensors {
                           context.mark_non_differentiable(1);
                           return {sum(x[0]), sum(x[0])};
                         },
                         [&](const BackwardContext&, const Tensors&) { return grads; }};
    const Tensors y = wrong({parameter({1, 2})});
    EXPECT_FALSE(y[1].requires_grad());
    y[0].backward();
  };
  EXPECT_ERROR(returning({}), "wrong: expected backward to return 1 gradients");
  EXPECT_ERROR(returning({data({1, 2, 3})}), "wrong: expected a gradient of shape [2]");
}

}  // namespace
}  // namespace halftape
