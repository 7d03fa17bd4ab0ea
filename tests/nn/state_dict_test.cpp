#include "support/tensors.h"

namespace halftape {
namespace {

using ::testing::Key;

HT_DEVICE_SUITE(StateDicts);

struct Tied : nn::Module {
  std::shared_ptr<nn::Embedding> table = register_module("table", nn::Embedding(3, 2));
  std::shared_ptr<nn::Linear> head = register_module("head", nn::Linear(table->weight()));
};

TEST(StateDictKeys, APrefixEndsAtADot) {
  const StateDict state{
      {"actor.w", ones({1})}, {"actor_old.w", ones({2})}, {"h.1.w", ones({3})}, {"h.10.w", ones({4})}};
  for (const auto& [prefix, size] : {std::pair{"actor", 1}, {"actor.", 1}, {"h.1", 3}}) {
    ASSERT_THAT(filter_state_dict(state, prefix), ElementsAre(Key("w")));
    EXPECT_EQ(filter_state_dict(StoredStateDict(state), prefix).at("w").shape, Shape{size});
  }
  EXPECT_EQ(filter_state_dict(state, "").size(), 4U);
  EXPECT_TRUE(filter_state_dict(state, "act").empty());
}

TEST_P(StateDicts, ATiedWeightLoadsUnderEitherName) {
  Tied model;
  model.to(device());
  EXPECT_THAT(model.state_dict(), ElementsAre(Key("table.weight")));
  float value = 0;
  for (const auto& names : std::vector<std::vector<std::string>>{
           {"table.weight"}, {"head.weight"}, {"head.weight", "table.weight"}}) {
    StateDict state;
    ++value;
    for (const std::string& name : names) state[name] = full({3, 2}, value);
    model.load_state_dict(state);
    EXPECT_THAT(values_of(model.head->weight()), Each(value));
    EXPECT_TRUE(model.head->weight().is_same(model.table->weight()));
  }
  EXPECT_ERROR(
      model.load_state_dict(StateDict{{"table.weight", ones({3, 2})}, {"head.weight", zeros({3, 2})}}),
      "'table.weight' and 'head.weight' are one tied tensor");
  optim::SGD optimizer(model.parameters(), {.lr = 1});
  sum(model.head->weight()).backward();
  optimizer.step();
  EXPECT_THAT(values_of(model.table->weight()), Each(2));
}

TEST_P(StateDicts, ARefusedLoadChangesNothing) {
  nn::Linear model(2, 2);
  model.to(device());
  const StateDict before = snapshot_of(model.state_dict());
  const auto load = [&](const StateDict& state) { model.load_state_dict(state); };
  EXPECT_ERROR(load({{"weight", ones({2, 2})}, {"bias", ones({1})}}), "expected 'bias' to be [2], got [1]");
  EXPECT_ERROR(load({{"weight", ones({2, 2})}, {"bias", arange(2)}}), "got i64");
  const StateDict partial{{"weight", ones({2, 2})}, {"extra", ones({2})}};
  EXPECT_ERROR(load(partial), "missing keys: bias; unexpected keys: extra");
  EXPECT_TRUE(same_state(model.state_dict(), before));

  const LoadResult result = model.load_state_dict(partial, {.strict = false});
  EXPECT_THAT(result.missing_keys, ElementsAre("bias"));
  EXPECT_THAT(result.unexpected_keys, ElementsAre("extra"));
  EXPECT_THAT(values_of(model.weight()), Each(1));
}

TEST_P(StateDicts, ALoadRefreshesTheCastCache) {
  nn::Linear model(ones({1, 1}, on()));
  const Autocast amp(DType::f16);
  EXPECT_EQ(model(data({1})).item<float>(), 1);
  model.load_state_dict(StateDict{{"weight", full({1, 1}, 0.5)}});
  EXPECT_EQ(model(data({1})).item<float>(), 0.5);
}

TEST_P(StateDicts, OptimisersAndScalersCarryOn) {
  const auto step = [](const Tensor& weight, optim::Optimizer& optimizer, LossScaler& scaler) {
    scaler.scale(sum(weight * weight)).backward();
    scaler.step(optimizer);
    scaler.update();
    optimizer.zero_grad();
  };
  const Tensor weight = parameter({1, -2});
  optim::SGD optimizer({weight}, {.momentum = 0.9, .schedule = optim::warmup_cosine(3, 9)});
  LossScaler scaler({.init_scale = 8, .growth_factor = 4, .growth_interval = 3});
  optimizer.set_lr(0.1);
  for (int i = 0; i < 2; ++i) step(weight, optimizer, scaler);

  const Tensor copy = weight.detach().clone().set_requires_grad();
  optim::SGD resumed({copy}, {.momentum = 0.9, .schedule = optim::warmup_cosine(3, 9)});
  LossScaler resumed_scaler;
  resumed.load_state_dict(optimizer.state_dict());
  resumed_scaler.load_state_dict(scaler.state_dict());
  step(weight, optimizer, scaler);
  step(copy, resumed, resumed_scaler);
  EXPECT_TRUE(same_bits({copy}, {weight}));
  EXPECT_EQ(resumed_scaler.get_scale(), 32);
  EXPECT_ERROR(optim::AdamW({copy}).load_state_dict(optimizer.state_dict()), "parameter.0.second_moment");
}

}  // namespace
}  // namespace halftape
