#include "support/chain.h"
#include "support/tensors.h"

// The oracle is the same model keeping everything.

namespace halftape {
namespace {

HT_DEVICE_SUITE(SavePolicies);

constexpr SavePolicy offloading{.offload = true};
constexpr SavePolicy every_policy{true, true, true, true};

TEST_P(SavePolicies, NoOptionChangesABit) {
  for (const bool norm_first : {true, false}) {
    const nn::TransformerEncoderLayerOptions block{
        .dim_feedforward = 10, .activation = nn::Activation::gelu, .norm_first = norm_first};
    nn::Sequential model{nn::TransformerEncoderLayer(6, 2, block), nn::TransformerEncoderLayer(6, 2, block)};
    model.to(device());
    const Tensor x = randn({1, 5, 6}, trainable());
    Tensors inputs = model.parameters();
    inputs.push_back(x);
    const auto gradients = [&](const nn::SaveOption& option, bool in_run) {
      for (const int i : {0, 1}) model[i].set_save_option(option);
      model.set_checkpoint_runs(in_run ? std::vector<nn::CheckpointRun>{{0, 2}}
                                       : std::vector<nn::CheckpointRun>{});
      manual_seed(1);
      const Tensor loss =
          autocast([&] { return sum(model(x) * x); }, {.dtype = norm_first ? DType::bf16 : DType::f16})();
      if (in_run) grad({loss}, {x}, {.retain_graph = true});
      return grad({loss}, inputs);
    };
    const Tensors expected = gradients({}, false);
    const std::vector<nn::SaveOption> options{{SavePolicy::cheap()},
                                              {offloading},
                                              {every_policy, {"mlp"}},
                                              {{}, {"attention"}},
                                              {every_policy, {"attention", "mlp"}, true}};
    for (std::size_t i = 0; i < options.size(); ++i)
      EXPECT_TRUE(same_bits(gradients(options[i], false), expected)) << i;
    EXPECT_TRUE(same_bits(gradients(options.back(), true), expected));
  }
}

TEST_P(SavePolicies, EachSwitchFreesItsOwnTensor) {
  nn::Sequential model{nn::LayerNorm(8), nn::Linear(8, 32, {.bias = false}), nn::GELU(), nn::Dropout(),
                       nn::Linear(32, 4, {.bias = false})};
  model.to(device());
  const Tensor x = randn({16, 8}, trainable());
  const auto held = [&](SavePolicy policy) {
    const Tensor y = with_save_policy(policy, autocast(std::ref(model), {.dtype = DType::f16}))(x);
    return live_bytes();
  };
  const std::size_t all = held({});
  EXPECT_EQ(all - held({.recompute_activations = true}), 16U * 32 * 2);
  EXPECT_EQ(all - held({.recompute_norms = true}), 16U * 8 * 2);
  EXPECT_EQ(all - held({.recompute_casts = true}), (8U * 32 + 32 * 4) * 2);
  // The norm's statistics and result, and both sides of GELU.
  EXPECT_EQ(all - held(offloading), device().is_cpu() ? 0U : 16 * (2 * 4 + 8 * 2 + 2 * 32 * 2));
}

TEST_P(SavePolicies, AWriteInPlaceNeverGivesAWrongGradient) {
  const Tensor weight = parameter({1, 2});
  const Tensor x = parameter({1, -1});
  const SaveScope scope(every_policy);
  Tensor h = gelu(x);
  h.detach().fill_(5);  // Its recipe no longer holds.
  sum(h * weight).backward();
  EXPECT_THAT(values_of(weight.grad()), ElementsAre(5, 5));

  h = x * 2;
  const Tensor loss = sum(h * weight);
  h.detach().zero_();
  h = {};
  EXPECT_ERROR(loss.backward(), "written in place");
}

TEST(SavingOrder, ARecipeNeverReplaysAnEarlierCheckpoint) {
  const SaveScope scope(SavePolicy::cheap());
  std::string replays;
  Tensor y = ones({2}, {.requires_grad = true});
  for (const char name : {'a', 'b', 'c'}) {
    y = checkpoint(
        [&replays, name](const Tensor& x) { return replays += is_recomputing() ? name : '.', gelu(x * x); },
        y);
  }
  sum(y).backward();
  EXPECT_EQ(replays, "...cba");
}

HT_CUDA_SUITE(Offload);

TEST_P(Offload, ACheckpointTakesAResultThatItsOwnOpSaved) {
  const auto gradient = [&](SavePolicy policy) {
    const SaveScope scope(policy);
    const Tensor x = parameter({1, 2});
    const Tensor loss = sum(checkpoint([](const Tensor& h) { return h * h; }, tanh(x)));
    return grad({loss}, {x});
  };
  EXPECT_TRUE(same_bits(gradient(offloading), gradient({})));
}

TEST_P(Offload, FetchesAheadOnlyWhatIsNearAndWorksOnAnyStream) {
  const auto gradient = [&](SavePolicy policy) {
    const StreamGuard guard(Stream::create(device()));
    const SaveScope scope(policy);
    const Tensor x = full({1001}, 0.5, trainable());
    reset_peak_memory(device());
    const std::size_t before = live_bytes();
    Tensor y = x;
    for (int i = 0; i < 40; ++i) y = tanh(y);
    sum(y).backward();
    return std::pair(values_of(x.grad()), (memory_stats(device()).peak_bytes - before) / x.nbytes());
  };
  const auto [expected, all] = gradient({});
  const auto [actual, few] = gradient(offloading);
  EXPECT_EQ(actual, expected);
  EXPECT_GE(all, 40U);
  EXPECT_THAT(few, ::testing::AllOf(::testing::Ge(8U), ::testing::Le(12U)));

  // A graph that is dropped has copies in flight.
  const SaveScope scope(offloading);
  const std::size_t before = live_bytes();
  tanh(tanh(ones({1001}, trainable())));
  EXPECT_EQ(live_bytes(), before);
  EXPECT_EQ(gradient(offloading).first, expected);
}

}  // namespace
}  // namespace halftape
