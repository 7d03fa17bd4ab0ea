#include "support/tensors.h"

namespace halftape {
namespace {

class CountingBlock : public nn::Module {
 public:
  Tensor forward(const Tensor& x) override {
    replays += is_recomputing() ? 1 : 0;
    return tanh(tanh(tanh(x * weight_)));
  }
  bool supports_checkpointing() const override { return true; }

  int replays = 0;

 private:
  Tensor weight_ = register_parameter("weight", full({1}, 1.5));
};

nn::Sequential counting_blocks(int count, Device device) {
  nn::Sequential model;
  for (int i = 0; i < count; ++i) model.push_back(CountingBlock());
  model.to(device);
  return model;
}

std::string take_replays(const nn::Sequential& model) {
  std::string counts;
  for (std::size_t i = 0; i < model.size(); ++i)
    counts += std::to_string(std::exchange(dynamic_cast<CountingBlock&>(model[i]).replays, 0));
  return counts;
}

HT_DEVICE_SUITE(ModuleCheckpoints);

TEST_P(ModuleCheckpoints, ExactlyThatShareRecomputes) {
  nn::Sequential model = counting_blocks(12, device());
  const Tensor x = randn({2000}, on());
  std::size_t last_peak = SIZE_MAX;
  Tensors plain;
  for (const auto& [ratio, pattern] : {std::pair(0.0, "000000000000"),
                                       {0.25, "100010001000"},
                                       {0.5, "101010101010"},
                                       {1.0, "111111111111"}}) {
    apply_gradient_checkpointing(model, ratio);
    apply_gradient_checkpointing(model, ratio);
    model.zero_grad();
    reset_peak_memory(device());
    sum(model(x)).backward();
    EXPECT_EQ(take_replays(model), pattern);
    EXPECT_LT(memory_stats(device()).peak_bytes, last_peak);
    last_peak = memory_stats(device()).peak_bytes;
    if (plain.empty()) plain = gradients_of(model.parameters());
    EXPECT_TRUE(same_bits(gradients_of(model.parameters()), plain));
  }
  for (const double ratio : {1.5, -0.1, double{not_a_number}})
    EXPECT_ERROR(apply_gradient_checkpointing(model, ratio), "from 0 to 1");
}

TEST_P(ModuleCheckpoints, SequentialCheckpointsAllButItsLastSegment) {
  nn::Sequential model = counting_blocks(7, device());
  const Tensor x = randn({5}, on());
  const Tensors plain = grad({sum(model(x))}, model.parameters());
  EXPECT_TRUE(same_bits(grad({sum(checkpoint_sequential(model, 3, x))}, model.parameters()), plain));
  EXPECT_EQ(take_replays(model), "1111000");
  EXPECT_ERROR(checkpoint_sequential(model, 8, x), "expected 1 to 7 segments");
}

TEST_P(ModuleCheckpoints, EncoderLayersGiveTheSameBits) {
  for (const bool norm_first : {false, true}) {
    const auto gradients_at = [&](double ratio) {
      manual_seed(1);
      nn::TransformerEncoderLayer layer(8, 2,
                                        {.dim_feedforward = 12, .dropout = 0.2, .norm_first = norm_first});
      apply_gradient_checkpointing(layer.to(device()), ratio);
      EXPECT_EQ(layer.is_checkpointed(), ratio == 1);
      const Autocast scope(DType::f16);
      const nn::AttentionMasks masks{.key_padding_mask = rand({2, 5}, on()) < 0.3};
      return grad({sum(pow(layer(layer(randn({2, 5, 8}, on()), masks)), 3))}, layer.parameters());
    };
    EXPECT_TRUE(same_bits(gradients_at(1), gradients_at(0)));
  }
}

TEST(ModuleCheckpointHooks, AModelsOwnHookTakesOver) {
  struct Model : nn::Module {
    void gradient_checkpointing_enable(double ratio) override { given = ratio; }
    std::shared_ptr<CountingBlock> block = register_module("block", CountingBlock());
    double given = 0;
  } model;
  apply_gradient_checkpointing(model);
  EXPECT_EQ(model.given, 0.5);
  EXPECT_FALSE(model.block->is_checkpointed());
}

TEST(ModuleCheckpointHooks, ABlockMaySupplyItsOwnCheckpointForward) {
  struct Block : CountingBlock {
    Tensor checkpoint_forward(const Tensor& x) override { return x * 7; }
  } block;
  apply_gradient_checkpointing(block, 1);
  EXPECT_EQ(block(ones({1})).item<float>(), 7);
}

TEST(ModuleCheckpointHooks, AReplayNeverCallsADeadModule) {
  const Tensor x = ones({1});
  Tensor y;
  Tensor weight;
  {
    nn::Sequential model = counting_blocks(1, {});
    apply_gradient_checkpointing(model, 1);
    weight = model.parameters()[0];
    y = model(x);
  }
  y.backward();
  EXPECT_TRUE(weight.grad().defined());
  {
    CountingBlock local;
    y = checkpoint(local, x);
  }
  EXPECT_ERROR(y.backward(), "destroyed or moved");
}

}  // namespace
}  // namespace halftape
