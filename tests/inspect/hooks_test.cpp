#include "support/tensors.h"

namespace halftape {
namespace {

HT_DEVICE_SUITE(Hooks);
HT_CUDA_SUITE(HooksInGraphs);

TEST_P(Hooks, SeeOnePassesWholeGradientOnce) {
  const Tensor x = parameter({3});
  std::vector<Floats> seen;
  const auto note = [&](const Tensor& gradient) { seen.push_back(values_of(gradient)); };
  x.register_hook(note);
  for (int pass = 0; pass < 2; ++pass) {
    const Tensor y = x * x;
    y.register_hook(note);
    (y * 2 + y).backward();
  }
  EXPECT_THAT(seen, ElementsAre(Floats{3}, Floats{18}, Floats{3}, Floats{18}));
  EXPECT_THAT(values_of(x.grad()), ElementsAre(36));
}

TEST_P(Hooks, ReplaceTheGradientInTurnUntilRemoved) {
  const Tensor x = parameter({1});
  const HookHandle doubling = x.register_hook([](const Tensor& gradient) { return gradient * 2; });
  x.register_hook([](const Tensor& gradient) { return gradient + 1; });
  EXPECT_THAT(values_of(grad({x * 5}, {x})[0]), ElementsAre(11));
  doubling.remove();
  doubling.remove();
  (x * 5).backward();
  EXPECT_THAT(values_of(x.grad()), ElementsAre(6));
}

TEST_P(Hooks, SeeAWeightsGradientThatAMatmulWouldAddInPlace) {
  const Tensor weight = ones({1, 1}, trainable());
  weight.set_grad(full({1, 1}, 100.0, on()));
  weight.register_hook([](const Tensor& gradient) { return -gradient; });
  sum(linear(full({1, 1}, 3.0, on()), weight)).backward();
  EXPECT_THAT(values_of(weight.grad()), ElementsAre(97));
}

TEST_P(Hooks, ReplaceTheHalfCopyThatLayerNormWroteAhead) {
  const Tensor branch = ones({1, 4}, trainable(DType::bf16));
  const Tensor stream = reshape(data({1, 2, 4, 8}), {1, 4}) + branch;
  stream.register_hook([](const Tensor& gradient) { return ones_like(gradient); });
  sum(layer_norm(stream, {4}) * data({1, 0, 0, 0})).backward();
  EXPECT_THAT(values_of(branch.grad()), Each(1));
}

TEST(GradientHooks, AreNotRegisteredAgainByAReplay) {
  const Tensor x = ones({1}, {.requires_grad = true});
  int calls = 0;
  const auto block = [&](const Tensor& input) {
    input.register_hook([&](const Tensor&) { ++calls; });
    const Tensor hidden = exp(input);
    hidden.register_hook([&](const Tensor&) { calls += 10; });
    return exp(hidden);
  };
  checkpoint(block, x).backward();
  EXPECT_EQ(calls, 11);
}

TEST(GradientHooks, ApplyToAGradientThatAReplayTakesItself) {
  const auto block = [](const Tensor& x) {
    const Tensor probe = ones({1}, {.requires_grad = true});
    probe.register_hook([](const Tensor& gradient) { return gradient * 5; });
    return x * grad({probe + 1}, {probe})[0];
  };
  const Tensor x = ones({1}, {.requires_grad = true});
  checkpoint(block, x).backward();
  EXPECT_THAT(values_of(x.grad()), ElementsAre(5));
}

TEST(GradientHooks, AreAsTheyWereAfterADryRun) {
  const Tensor x = ones({1}, {.requires_grad = true});
  const HookHandle tripling = x.register_hook([](const Tensor& gradient) { return gradient * 3; });
  dry_run([&] {
    tripling.remove();
    x.register_hook([](const Tensor& gradient) { return gradient * 2; });
  });
  x.backward();
  EXPECT_THAT(values_of(x.grad()), ElementsAre(3));
}

TEST(GradientHooks, FollowAParameterThatMovesAndMayRemoveThemselves) {
  nn::Linear layer(1, 1, {.bias = false});
  int calls = 0;
  HookHandle handle;
  handle = layer.weight().register_hook([&](const Tensor&) {
    ++calls;
    handle.remove();
  });
  layer.to(DType::f64);
  for (int pass = 0; pass < 2; ++pass) layer(ones({1}, {DType::f64})).backward();
  EXPECT_EQ(calls, 1);
  EXPECT_THAT(values_of(layer.weight().grad()), ElementsAre(2));
}

TEST(GradientHooks, RefuseWhatWouldGiveAWrongGradient) {
  const auto backward_with = [](const auto& hook) {
    const Tensor x = ones({2}, {.requires_grad = true});
    x.register_hook(hook);
    sum(x * 2).backward();
  };
  EXPECT_ERROR(backward_with([](const Tensor& gradient) { gradient.zero_(); }), "return a new tensor");
  EXPECT_ERROR(backward_with([](const Tensor& gradient) { return sum(gradient); }),
               "return f32 [2] on cpu, got f32 []");
  EXPECT_ERROR(ones({1}).register_hook([](const Tensor&) {}), "does not require a gradient");
}

TEST_P(Hooks, StepThroughBackwardNewestFirst) {
  const Tensor x = parameter({3});
  const Tensor y = x * x + x;
  const Tape tape(y);
  std::vector<std::tuple<std::size_t, std::string, float, float>> steps;
  const BackwardHook hook([&](const BackwardStep& step) {
    EXPECT_FALSE(is_grad_enabled());
    steps.emplace_back(*tape.index_of(step.id), step.op, step.grad_outputs[0].item<float>(),
                       step.grad_inputs[1].item<float>());
  });
  y.backward();
  EXPECT_THAT(steps, ElementsAre(std::tuple(2, "add", 1, 1), std::tuple(1, "mul", 1, 7)));
}

TEST_P(Hooks, ChangeNoBitsByWatching) {
  nn::TransformerEncoderLayer layer(8, 2, {.dim_feedforward = 16, .norm_first = true});
  layer.to(device());
  const auto two_passes = [&] {
    layer.zero_grad();
    manual_seed(2);
    const Autocast scope(DType::bf16);
    for (int pass = 0; pass < 2; ++pass) sum(pow(layer(randn({2, 4, 8}, on())), 2)).backward();
    return gradients_of(layer.parameters());
  };
  const Tensors plain = two_passes();
  EXPECT_TRUE(same_bits(with_backward_hook([](const BackwardStep&) {}, two_passes)(), plain));
  EXPECT_TRUE(same_bits(detect_anomaly(two_passes)(), plain));
}

TEST(BackwardHooks, EndInAnyOrderAndSurviveAThrow) {
  std::string calls;
  std::optional<BackwardHook> first(std::in_place, [&](const BackwardStep&) { calls += 'a'; });
  std::optional<BackwardHook> second(std::in_place, [&](const BackwardStep&) {
    calls += 'b';
    throw Error("stop");
  });
  first.reset();
  const Tensor x = ones({1}, {.requires_grad = true});
  for (int pass = 0; pass < 2; ++pass) EXPECT_ERROR(exp(exp(x)).backward(), "stop");
  EXPECT_FALSE(x.grad().defined());
  second.reset();
  exp(x).backward();
  EXPECT_EQ(calls, "bb");
}

TEST(BackwardHooks, MayEndThemselvesAndEachOther) {
  std::string calls;
  std::optional<BackwardHook> outer(std::in_place, [&](const BackwardStep&) { calls += 'a'; });
  std::optional<BackwardHook> inner;
  inner.emplace([&](const BackwardStep&) {
    outer.reset();
    inner.reset();
    calls += 'b';
  });
  exp(exp(ones({1}, {.requires_grad = true}))).backward();
  EXPECT_EQ(calls, "b");
}

TEST_P(HooksInGraphs, TakeEffectOnAStepThatWasCaptured) {
  const Tensor x = parameter({1});
  const Tensor result = data({0});
  StepGraph step([&] { result.copy_(grad({x * 3}, {x})[0]); }, device());
  for (int i = 0; i < 3; ++i) step();
  int steps_seen = 0;
  with_backward_hook([&](const BackwardStep&) { ++steps_seen; }, [&] { step(); })();
  EXPECT_EQ(steps_seen, 1);

  const HookHandle handle = x.register_hook([](const Tensor& gradient) { return gradient * 2; });
  for (int i = 0; i < 4; ++i) step();
  EXPECT_THAT(values_of(result), ElementsAre(6));
  handle.remove();
  step();
  EXPECT_THAT(values_of(result), ElementsAre(3));
}

}  // namespace
}  // namespace halftape
