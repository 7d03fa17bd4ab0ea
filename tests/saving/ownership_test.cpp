#include "support/tensors.h"

// The rule is stated at `Storage`. The random programs try it at large.

namespace halftape {
namespace {

HT_DEVICE_SUITE(Ownership);

/// `fn(x)` plainly, in a checkpoint, and under every save policy.
std::vector<std::function<Tensor(const Tensor&)>> each_way_to_save(
    const std::function<Tensor(const Tensor&)>& fn) {
  return {fn, [fn](const Tensor& x) { return checkpoint(fn, x); },
          with_save_policy({true, true, true, true}, fn)};
}

TEST_P(Ownership, AGradientWrittenOverASavedTensorLeavesItsOtherSaversAlone) {
  const auto loss = [&](const Tensor& x) {
    const Tensor logits = x * 2;
    Tensor penalty = sum(logits * logits);
    for (int i = 0; i < 12; ++i) penalty = penalty + 1;  // Further than backward fetches ahead.
    return penalty + cross_entropy(logits, indices({0}));
  };
  for (const auto& way : each_way_to_save(loss)) {
    const Tensor x = full({1, 2}, 0.5, trainable());
    way(x).backward();
    EXPECT_THAT(values_of(x.grad()), ElementsAre(FloatNear(4 - 1, 1e-6f), FloatNear(4 + 1, 1e-6f)));
  }
}

Tensors times_saved(const BackwardContext& context, const Tensors& grads) {
  return {grads[0] * context.saved_tensors()[0]};
}

TEST_P(Ownership, AFunctionMayFillABufferThatItHasSaved) {
  const auto forward = [](ForwardContext& context, const Tensors& in) {
    const Tensor slope = zeros_like(in[0]);
    context.save_for_backward({slope});
    slope.copy_(in[0] * 2);
    return Tensors{in[0] * in[0]};
  };
  const Function square{"square", forward, times_saved};
  for (const auto& way : each_way_to_save([&](const Tensor& x) { return sum(square({x})[0]); })) {
    const Tensor x = parameter({1, 2, 3});
    way(x).backward();
    EXPECT_THAT(values_of(x.grad()), ElementsAre(2, 4, 6));
  }
}

TEST_P(Ownership, AFunctionThatWritesAnOlderTensorAfterSavingItIsRefused) {
  const Tensor scratch = zeros({3}, on());
  const auto forward = [&](ForwardContext& context, const Tensors& in) {
    context.save_for_backward({scratch});
    scratch.copy_(in[0] * 2);
    return Tensors{in[0] * in[0]};
  };
  const Function square{"square", forward, times_saved};
  for (const auto& way : each_way_to_save([&](const Tensor& x) { return sum(square({x})[0]); }))
    EXPECT_ERROR(way(parameter({1, 2, 3})).backward(), "written in place since, by its own forward");
}

TEST_P(Ownership, ABackwardThatWritesWhatAnEarlierOpSavedIsRefused) {
  const Function spoiling{"spoiling",
                          [](ForwardContext& context, const Tensors& in) {
                            return context.save_for_backward(in), Tensors{in[0] * 1};
                          },
                          [](const BackwardContext& context, const Tensors& grads) {
                            return context.saved_tensors()[0].zero_(), grads;
                          }};
  for (const bool offload : {false, true}) {
    const SaveScope scope({.offload = offload});
    Tensor y = exp(parameter({1, 2}));
    y = spoiling({y})[0];
    EXPECT_ERROR(sum(y).backward(), "written in place");
  }
}

struct Tying : nn::Module {
  explicit Tying(const Tensor& weight, std::optional<bool> trainable = {}) {
    register_parameter("weight", weight, trainable);
  }
  Tensor add_buffer(const Tensor& buffer) { return register_buffer("buffer", buffer); }
};

TEST_P(Ownership, AFrozenWeightStaysFrozenWhereverItIsTied) {
  nn::Embedding table(4, 3);
  table.weight().set_requires_grad(false);
  table.to(DType::bf16).to(device());
  const Tensors frozen{table.weight(), ones({4, 3}).set_requires_grad(false),
                       Tying(ones({4, 3}), false).parameters()[0], Tying(ones({1})).add_buffer(ones({4, 3}))};
  for (const Tensor& weight : frozen) {
    EXPECT_FALSE(nn::Linear(weight).weight().requires_grad());
    EXPECT_FALSE(Tying(weight).parameters()[0].requires_grad());
  }
  EXPECT_TRUE(nn::Linear(ones({4, 3})).weight().requires_grad());
  EXPECT_TRUE(Tying(table.weight(), true).parameters()[0].requires_grad());
}

}  // namespace
}  // namespace halftape
