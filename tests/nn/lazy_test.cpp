#include "support/tensors.h"

namespace halftape::nn {
namespace {

HT_DEVICE_SUITE(Lazy);

/// Scales each feature, and keeps two statistics in every mode.
struct LazyScale : Module {
  Tensor forward(const Tensor& x) override {
    if (is_lazy(gain)) materialize(gain, ones({x.size(-1)}));
    if (is_lazy(total)) materialize(total, zeros({x.size(-1)}));
    calls.add_(1);
    total.add_(sum(x.detach(), 0));
    return x * gain;
  }

  Tensor gain = register_lazy_parameter("gain", {-1});
  Tensor total = register_lazy_buffer("total", {-1});
  Tensor calls = register_buffer("calls", zeros({}));
};

struct Branches : Module {
  Tensor forward(const Tensor& x) override { return (*used)(x); }

  std::shared_ptr<LazyLinear> used = register_module("used", LazyLinear(2));
  std::shared_ptr<LazyLinear> spare = register_module("spare", LazyLinear(2));
};

TEST_P(Lazy, LayersStartAsTheirEagerTwins) {
  manual_seed(5);
  Sequential eager{Conv2d(2, 3, {3, 2}, {.stride = 2, .padding = 1}), AvgPool2d(2), Flatten(), Linear(12, 4)};
  eager.to(device());
  Sequential lazy{LazyConv2d(3, {3, 2}, {.stride = 2, .padding = 1}), AvgPool2d(2), Flatten(), LazyLinear(4)};
  lazy.to(device());
  const Tensor x = randn({2, 2, 7, 7}, on());
  manual_seed(5);
  for (Sequential* model : {&lazy, &eager}) {
    const Autocast amp(DType::bf16);
    sum((*model)(x)).backward();
  }
  EXPECT_TRUE(same_state(lazy.state_dict(), eager.state_dict()));
  EXPECT_TRUE(same_bits(gradients_of(lazy.parameters()), gradients_of(eager.parameters())));
}

TEST_P(Lazy, ALoadGivesTheSize) {
  LazyLinear layer(4, {.bias = false});
  layer.to(device());
  EXPECT_ERROR(layer.load_state_dict(StateDict{{"weight", ones({5, 3})}}), "[4, -1], got [5, 3]");
  layer.load_state_dict(StateDict{{"weight", full({4, 3}, 2.0, {.dtype = DType::f16})}});
  EXPECT_EQ(layer.weight().shape(), (Shape{4, 3}));
  EXPECT_EQ(layer.weight().dtype(), DType::f32);
  EXPECT_THAT(values_of(layer(ones({3}, on()))), ElementsAre(6, 6, 6, 6));
  EXPECT_ERROR(layer(ones({5}, on())), "got [5] and [4, 3]");
}

TEST_P(Lazy, ADummyForwardLeavesNoTrace) {
  const auto scale = std::make_shared<LazyScale>();
  Sequential model{Dropout(), scale, Dropout()};
  model.to(device());
  model[2].eval();
  const RandomState random = random_state();
  int examples = 0;
  const auto example = [&] { return ++examples, ones({2, 3}, trainable()); };
  EXPECT_TRUE(materialize_lazy_params(model, example));
  EXPECT_FALSE(materialize_lazy_params(model, example));
  EXPECT_EQ(examples, 1);
  EXPECT_EQ(random_state(), random);
  EXPECT_TRUE(model.is_training() && model[0].is_training() && !model[2].is_training());
  EXPECT_EQ(scale->calls.item<float>(), 0);
  EXPECT_THAT(values_of(scale->total), ElementsAre(0, 0, 0));
  EXPECT_TRUE(scale->gain.is_leaf() && !scale->gain.grad().defined());

  optim::SGD optimizer(model.parameters(), {.lr = 0.25});
  sum((*scale)(ones({2, 3}, on()))).backward();
  optimizer.step();
  EXPECT_THAT(values_of(scale->gain), ElementsAre(0.5, 0.5, 0.5));
}

TEST(LazyErrors, ALayerNeverReachedIsNamed) {
  Branches model;
  EXPECT_ERROR(materialize_lazy_params(model, ones({3})), "never reached spare.weight, spare.bias");
  EXPECT_ERROR(optim::AdamW(model.parameters()), "spare.weight");
  EXPECT_ERROR(optim::AdamW(Tensors{model.spare->weight()}), "still lazy");
  EXPECT_ERROR(model.state_dict(), "spare.weight");
  EXPECT_ERROR(checkpoint(model.spare, ones({3})), "call materialize_lazy_params");
  EXPECT_TRUE(materialize_lazy_params(model, [&] { return (*model.spare)(ones({7})); }));
  EXPECT_EQ(model.spare->weight().size(1), 7);
}

}  // namespace
}  // namespace halftape::nn
