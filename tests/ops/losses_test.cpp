#include <cmath>
#include <cstdint>
#include <vector>

#include "support/tensors.h"

namespace halftape {
namespace {

// Released programs may have these options as a constant. Clang 14 takes no optional<Tensor> for a literal
// type.
#ifndef __clang__
static_assert(CrossEntropyOptions{.ignore_index = 0}.label_smoothing == 0);
#endif

HT_DEVICE_SUITE(Losses);

TEST_P(Losses, SmoothingAndWeightsMatchTheirFormulaOverLongRows) {
  // Only the second gives rows that are aligned.
  for (const std::int64_t classes : {1031, 1040}) {
    for (const DType dtype : real_types) {
      const Tensor logits = (wave({3, classes}, 0) * 8 + 20).to(dtype).to(device()).set_requires_grad();
      const Tensor weight = wave({classes}, 1) + 1;
      const Tensor targets = from_vector(std::vector<std::int64_t>{classes - 1, 0, 517}, {3});
      const Tensor loss =
          cross_entropy(logits, targets.to(device()),
                        {.weight = weight.to(DType::f32).to(device()), .label_smoothing = 0.3});

      const Tensor wide = logits.detach().to(Device::cpu()).to(DType::f64).set_requires_grad();
      const Tensor hot = (unsqueeze(targets, 1) == arange(classes)).to(DType::f64);
      const Tensor shares = (hot * 0.7 + 0.3 / static_cast<double>(classes)) * weight;
      const Tensor expected = -sum(shares * log_softmax(wide, 1)) / sum(hot * weight);
      EXPECT_TRUE(close_to(loss, expected, tolerance_of(DType::f32)));
      EXPECT_TRUE(close_to(grad({loss}, {logits})[0], grad({expected}, {wide})[0], tolerance_of(dtype)));
    }
  }
}

TEST_P(Losses, AMaskedClassCountsOnlyWhereItHasAShare) {
  const Tensor logits = reshape(data({0, 0, -inf}), {1, 3});
  const auto loss = [&](const Floats& weight, double smoothing) {
    return cross_entropy(logits, indices({0}), {.weight = data(weight), .label_smoothing = smoothing})
        .item<float>();
  };
  EXPECT_FLOAT_EQ(loss({2, 1, 1}, 0), std::log(2.0f));
  EXPECT_FLOAT_EQ(loss({1, 2, 0}, 0.5), std::log(2.0f));
  EXPECT_EQ(loss({1, 1, 1}, 0.5), inf);
  EXPECT_EQ(loss({0, 1, 1}, 0), 0);
  EXPECT_EQ(kl_div(data({-inf, 0}), data({0, 1})).item<float>(), 0);
}

TEST_P(Losses, SmoothingAndWeightsTakeNoRoomBesideTheLogits) {
  const Tensor leaf = zeros({16, 1024}, trainable());
  const Tensor targets = zeros({16}, on(DType::i64));
  const CrossEntropyOptions options{.weight = ones({1024}, on()), .label_smoothing = 0.1};
  const std::size_t before = live_bytes();
  reset_peak_memory(device());
  const Tensor loss = cross_entropy(leaf + 1, targets, options);
  loss.backward();
  EXPECT_LT(memory_stats(device()).peak_bytes - before, leaf.nbytes() * 9 / 8);
}

TEST_P(Losses, BinaryCrossEntropyKeepsItsDigitsAtLargeLogits) {
  const Tensor x = parameter({30, -30, 1e30, -200});
  const Tensor losses =
      binary_cross_entropy_with_logits(x, data({1, 0, 0, 1}) > 0, {.reduction = Reduction::none});
  const float tail = std::exp(-30.0f);
  EXPECT_THAT(values_of(losses),
              ElementsAre(FloatNear(tail, tail * 1e-6f), FloatNear(tail, tail * 1e-6f), 1e30f, 200));
  EXPECT_THAT(values_of(grad({sum(losses)}, {x})[0]),
              ElementsAre(FloatNear(-tail, tail * 1e-6f), FloatNear(tail, tail * 1e-6f), 1, -1));
}

TEST_P(Losses, KeepNoMoreThanTheirGradientsRead) {
  const Tensor leaf = ones({4096}, trainable());
  const Tensor target = ones({4096}, on());
  const auto inputs_kept = [&](const auto& loss_of) {
    const std::size_t before = live_bytes();
    const Tensor loss = loss_of(leaf + 1);
    return static_cast<double>(live_bytes() - before) / static_cast<double>(leaf.nbytes());
  };
  EXPECT_NEAR(inputs_kept([&](const Tensor& x) { return kl_div(x, target); }), 0, 0.1);
  EXPECT_NEAR(inputs_kept([&](const Tensor& x) { return l1_loss(x, target); }), 0.5, 0.1);
  EXPECT_NEAR(inputs_kept([&](const Tensor& x) { return huber_loss(x, target); }), 1, 0.1);
  EXPECT_NEAR(inputs_kept([&](const Tensor& x) { return binary_cross_entropy_with_logits(x, target); }), 1,
              0.1);
}

TEST_P(Losses, ModulesHoldTheirOptionsAndMoveTheirWeights) {
  const Tensor x = reshape(data({-2, 0.5, 3, 1}), {2, 2});
  const Tensor target = sigmoid(x * x);
  const Tensor weight = from_vector(Floats{1, 3}, {2});
  nn::CrossEntropyLoss entropy({.weight = weight, .label_smoothing = 0.1});
  nn::BCEWithLogitsLoss binary({.pos_weight = weight});
  entropy.to(device()).to(DType::bf16);
  binary.to(device());
  EXPECT_EQ(weight.dtype(), DType::f32);
  EXPECT_EQ(weight.device(), Device::cpu());
  EXPECT_TRUE(binary.state_dict().contains("pos_weight"));
  EXPECT_TRUE(
      same_bits({entropy(x, indices({0, 1})), binary(x, target), nn::MSELoss()(x, target),
                 nn::L1Loss(Reduction::sum)(x, target), nn::HuberLoss({.delta = 2})(x, target),
                 nn::KLDivLoss({.reduction = Reduction::batchmean})(x, target)},
                {cross_entropy(x, indices({0, 1}), {.weight = weight.to(device()), .label_smoothing = 0.1}),
                 binary_cross_entropy_with_logits(x, target, {.pos_weight = weight.to(device())}),
                 mse_loss(x, target), l1_loss(x, target, Reduction::sum), huber_loss(x, target, {.delta = 2}),
                 kl_div(x, target, {.reduction = Reduction::batchmean})}));
}

TEST_P(Losses, BadArgumentsAreNamed) {
  const Tensor x = zeros({2, 3}, on());
  const Tensor labels = indices({0, 1});
  EXPECT_ERROR(l1_loss(x, zeros({3}, on())), "l1_loss: expected equal shapes");
  EXPECT_ERROR(huber_loss(x, x, {.delta = 0}), "positive delta");
  EXPECT_ERROR(mse_loss(x, x, Reduction::batchmean), "batchmean is for kl_div");
  EXPECT_ERROR(cross_entropy(x, labels, {.reduction = Reduction::batchmean}), "batchmean is for kl_div");
  EXPECT_ERROR(binary_cross_entropy_with_logits(x, x, {.pos_weight = data({1, 2})}),
               "pos_weight that broadcasts");
  EXPECT_ERROR(binary_cross_entropy_with_logits(x, x, {.weight = parameter({1})}), "weight gets no gradient");
  EXPECT_ERROR(cross_entropy(x, labels, {.weight = data({1, 2})}), "a weight for each of 3 classes");
  EXPECT_ERROR(cross_entropy(x, labels, {.label_smoothing = 1.5}), "label_smoothing from 0 to 1");
  EXPECT_ERROR(cross_entropy(x, indices({0, 3}), {.weight = data({1, 2, 3})}).item<float>(), "cross_entropy");
  EXPECT_ERROR(linear_cross_entropy(x, x, labels, {.slice_classes = 1, .label_smoothing = 0.1}),
               "all the classes at once");
}

}  // namespace
}  // namespace halftape
