#include <cmath>

#include "support/reference.h"
#include "support/tensors.h"

namespace halftape {
namespace {

template <class Optimizer, class Options>
void expect_match(const std::string& name, const Options& options, Device device) {
  const auto values = [&](std::int64_t size, int phase) {
    return wave({size}, phase).to(DType::f32).to(device);
  };
  const Tensors weights{values(5, 5).set_requires_grad(), values(3, 3).set_requires_grad()};
  Optimizer optimizer({{.params = {weights[0]}}, {.params = {weights[1]}, .lr = 0.03, .weight_decay = 0.5}},
                      options);
  for (int step = 0; step < 5; ++step) {
    weights[0].set_grad(values(5, step));
    weights[1].set_grad(step == 1 ? Tensor() : values(3, 2 * step));
    optimizer.step();
  }
  const Tensors expected = Reference(name).tensors("weights");
  for (const int i : {0, 1}) EXPECT_TRUE(close_to(weights[i], expected[i], tolerance_of(DType::f32))) << name;
}

HT_DEVICE_SUITE(Optimizers);

TEST_P(Optimizers, MatchPyTorch) {
  using optim::SGDOptions;
  expect_match<optim::SGD>("sgd", SGDOptions{.lr = 0.1, .weight_decay = 0.1}, device());
  expect_match<optim::SGD>("sgd_momentum", SGDOptions{.lr = 0.1, .momentum = 0.9, .max_grad_norm = 0.5},
                           device());
  expect_match<optim::SGD>("sgd_nesterov", SGDOptions{.lr = 0.1, .momentum = 0.9, .nesterov = true},
                           device());
  expect_match<optim::AdamW>("adamw", optim::AdamWOptions{.lr = 0.1, .max_grad_norm = 0.5}, device());
  expect_match<optim::Lion>("lion", optim::LionOptions{.lr = 0.1, .weight_decay = 0.2, .max_grad_norm = 0.5},
                            device());
}

TEST_P(Optimizers, CoverManyTensorsOfAwkwardSizes) {
  Tensors weights;
  double count = 0;
  for (std::int64_t i = 0; i < 120; ++i) {
    const std::int64_t size = i == 60 ? 40001 : i;
    weights.push_back(slice(zeros({size + 1}, on()), 0, i % 2, size + i % 2).set_requires_grad());
    weights.back().set_grad(full({size}, 1e30, on()));
    count += static_cast<double>(size);
  }
  const auto [skipped, norm] = optim::SGD(weights, {.lr = 1, .max_grad_norm = 2}).step();
  EXPECT_FALSE(skipped.item<bool>());
  EXPECT_NEAR(norm.item<double>() / 1e30, std::sqrt(count), 1e-3);
  const Tensor all = cat(weights);
  EXPECT_TRUE(close_to(all, full(all.shape(), -2 / std::sqrt(count)), 1e-6));
}

TEST_P(Optimizers, WarmUpThenFollowACosine) {
  const Tensor w = parameter({0});
  optim::SGD optimizer({w}, {.lr = 2, .schedule = optim::warmup_cosine(2, 5, 0.2)});
  w.set_grad(data({-1}));
  for (const double factor : {0.5, 1.0, 1.0, 0.8, 0.4, 0.2, 0.2}) {
    EXPECT_NEAR(optimizer.lr(), 2 * factor, 1e-12);
    w.detach().zero_();
    optimizer.step();
    EXPECT_NEAR(w.item<double>(), 2 * factor, 1e-6);
  }
  optimizer.set_lr(10);
  optimizer.step();
  EXPECT_NEAR(w.item<double>(), 0.4 + 2, 1e-6);
}

TEST_P(Optimizers, MasterWeightsStayFp32) {
  const Tensor w = ones({1, 1}, trainable());
  optim::SGD optimizer({w}, {.lr = 1e-3});
  for (int step = 0; step < 100; ++step) {
    autocast(matmul, {.dtype = DType::bf16})(ones({1, 1}, on()), w).backward();
    optimizer.step();
    optimizer.zero_grad();
  }
  EXPECT_NEAR(w.item<float>(), 0.9, 1e-5);
  EXPECT_FALSE(w.grad().defined());
}

TEST_P(Optimizers, FollowAModelThatMovesOrThaws) {
  nn::Linear model(zeros({1, 1}), zeros({1}));
  model.bias().set_requires_grad(false);
  optim::AdamW optimizer(model.parameters(), {.lr = 0.5});
  model.to(device());
  model.bias().set_requires_grad(true);
  model(data({1})).backward();
  optimizer.step();
  EXPECT_NEAR(model(data({1})).item<float>(), -1, 1e-6);
}

TEST(Optimizer, RefusesWhatItCannotTrain) {
  const Tensor w = ones({2, 2}).set_requires_grad();
  EXPECT_ERROR(optim::AdamW(Tensors{}), "no parameters");
  EXPECT_ERROR(optim::AdamW(Tensors{w, w}), "listed twice");
  EXPECT_ERROR(optim::AdamW({w * 2}), "not a leaf");
  EXPECT_ERROR(optim::AdamW({ones({1}, {DType::f16}).set_requires_grad()}), "FP32 master weights");
  EXPECT_ERROR(optim::AdamW({w}, {.lr = -1}), "lr of 0 or more");
  EXPECT_ERROR(optim::AdamW({w}, {.beta2 = 1}), "betas");
  EXPECT_ERROR(optim::warmup_cosine(5, 3), "warmup_steps <= total_steps");

  optim::SGD optimizer({w});
  EXPECT_ERROR(optimizer.add_param_group({{ones({1}), w}}), "listed twice");
  optimizer.add_param_group({.params = {ones({1})}, .lr = 7});
  EXPECT_EQ(optimizer.parameters().size(), 2U);
  EXPECT_EQ(optimizer.lr(1), 7);
}

HT_CUDA_SUITE(BadIndices);

TEST_P(BadIndices, SkipTheUpdateUntilTheyAreRead) {
  const Tensor table = ones({2, 3}, trainable());
  optim::SGD optimizer({table}, {.lr = 1});
  sum(embedding(indices({0, 2}), table)).backward();
  const optim::StepResult result = optimizer.step();
  EXPECT_ERROR(values_of(table), "embedding: index 2");
  EXPECT_TRUE(result.skipped.item<bool>());
  EXPECT_THAT(values_of(table), Each(1));
}

HT_DEVICE_SUITE(HalfMoments);

TEST_P(HalfMoments, StochasticRoundingKeepsChangesThatNearestWouldLose) {
  constexpr std::int64_t count = 1003;
  const Tensor weight = zeros({count}, trainable());
  const std::size_t before = memory_stats(device()).live[MemoryCategory::optimizer];
  optim::AdamW optimizer({weight}, {.state_dtype = DType::bf16});
  EXPECT_NEAR(memory_stats(device()).live[MemoryCategory::optimizer] - before, 4 * count, 32);
  const Tensor second = optimizer.state_dict().at("parameter.0.second_moment").fill_(1);
  weight.set_grad(zeros({count}, on()));
  for (int step = 0; step < 50; ++step) optimizer.step();
  // To nearest, 0.999 times 1 is 1 again. An element's deviation is about 0.012, so the mean's is 0.0004.
  EXPECT_NEAR(mean(second.to(DType::f32)).item<float>(), std::pow(0.999, 50), 0.002);
  EXPECT_ERROR(optim::SGD({weight}, {.state_dtype = DType::f16}), "f32 or bf16");
}

TEST_P(HalfMoments, FollowFp32MomentsAndRoundAlikeOnBothBackEnds) {
  const auto trained = [](Device where, DType state) {
    const Tensor weight = wave({301}, 0).to(DType::f32).to(where).set_requires_grad();
    optim::SGD optimizer({weight}, {.lr = 0.125, .momentum = 0.5, .state_dtype = state});
    for (int step = 1; step <= 4; ++step) {
      weight.set_grad(wave({301}, step).to(DType::f32).to(where));
      optimizer.step();
    }
    return weight.detach();
  };
  const Tensor half = trained(device(), DType::bf16);
  EXPECT_TRUE(close_to(half, trained(device(), DType::f32), 0x1p-8));
  EXPECT_FALSE(same_bits({half}, {trained(device(), DType::f32)}));
  EXPECT_TRUE(same_bits({half}, {trained(Device::cpu(), DType::bf16)}));
}

template <class Optimizer, class Options>
float after_gradients(Device device, float start, const Floats& gradients, const Options& options) {
  const Tensor w = full({1}, start, {.device = device, .requires_grad = true});
  Optimizer optimizer({w}, options);
  for (const float gradient : gradients) {
    w.set_grad(full({1}, gradient, {.device = device}));
    optimizer.step();
  }
  return w.item<float>();
}

// The expected values are PyTorch's.
TEST_P(Optimizers, AdamWsMomentsNeitherOverflowNorCancel) {
  const auto adamw = after_gradients<optim::AdamW, optim::AdamWOptions>;
  EXPECT_NEAR(adamw(device(), 1, {2e19f, 1}, {.lr = 0.1, .weight_decay = 0}), 0.83299, 1e-5);
  EXPECT_NEAR(adamw(device(), 1, {1, 1e-4f}, {.lr = 0.1, .beta1 = 0, .beta2 = 0, .weight_decay = 0}), 0.80001,
              1e-5);
  EXPECT_EQ(adamw(device(), 1, {1e30f, 1, 1}, {.lr = 0.1, .weight_decay = 0}), 1);
}

TEST_P(Optimizers, ASettingOfZeroTurnsItsTermOff) {
  const auto adamw = after_gradients<optim::AdamW, optim::AdamWOptions>;
  const auto sgd = after_gradients<optim::SGD, optim::SGDOptions>;
  EXPECT_EQ(sgd(device(), -inf, {1}, {.lr = 0.1}), -inf);
  EXPECT_EQ(sgd(device(), 1, {inf}, {.lr = 0}), 1);
  EXPECT_EQ(sgd(device(), 1, {inf, 1}, {.lr = 0, .momentum = 0.9, .nesterov = true}), 1);
  EXPECT_EQ(adamw(device(), -inf, {1}, {.weight_decay = 0}), -inf);
  EXPECT_EQ(adamw(device(), 1, {inf, 1}, {.lr = 0}), 1);
  EXPECT_EQ(adamw(device(), 1, {0}, {.eps = 0, .weight_decay = 0}), 1);
  // The first second moment is infinite, and the next step forgets it.
  EXPECT_NEAR(adamw(device(), 1, {1e30f, 1}, {.lr = 0.1, .beta1 = 0, .beta2 = 0, .weight_decay = 0}), 0.9,
              1e-6);
}

}  // namespace
}  // namespace halftape
