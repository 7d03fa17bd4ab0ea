#include <omp.h>

#include "support/tensors.h"

namespace halftape {
namespace {

constexpr BatchNormOptions in_training{.training = true};

/// Each row of `sets` on its own.
Tensor standardized(const Tensor& sets) {
  const Tensor centred = sets - mean(sets, 1, true);
  return centred / sqrt(mean(centred * centred, 1, true) + 1e-5);
}

Tensor by_channel(const Tensor& x) { return flatten(transpose(x, 0, 1), 1); }

/// From plain ops, for x [batch, channels, plane], a weight and a bias. No groups means batch norm.
Tensor composed_norm(const Tensors& x, std::int64_t groups) {
  const Shape& shape = x[0].shape();
  const Tensor normalized =
      groups > 0 ? reshape(standardized(reshape(x[0], {shape[0] * groups, -1})), shape)
                 : transpose(reshape(standardized(by_channel(x[0])), {shape[1], shape[0], -1}), 0, 1);
  return normalized * unsqueeze(x[1], 1) + unsqueeze(x[2], 1);
}

Tensor fused_norm(const Tensors& x, std::int64_t groups) {
  return groups > 0 ? group_norm(x[0], groups, x[1], x[2])
                    : batch_norm(x[0], {}, {}, x[1], x[2], in_training);
}

Tensors norm_inputs(const Tensor& x) {
  const TensorOptions options{.device = x.device(), .requires_grad = true};
  return {x.detach().set_requires_grad(), randn({x.size(1)}, options), randn({x.size(1)}, options)};
}

Tensor in_fp64(const Tensor& x) { return x.detach().to(Device::cpu()).to(DType::f64); }

void expect_as_composed(const Tensor& x, std::int64_t groups) {
  SCOPED_TRACE(::testing::Message() << x.dtype() << ' ' << x.shape() << " in " << groups << " groups");
  const Tensors ours = norm_inputs(x);
  Tensors exact;
  for (const Tensor& input : ours) exact.push_back(in_fp64(input).set_requires_grad());
  const Tensor seed = randn(x.shape(), {x.dtype(), x.device()});
  const Tensor actual = fused_norm(ours, groups);
  const Tensor expected = composed_norm(exact, groups);
  actual.backward(seed);
  expected.backward(in_fp64(seed));
  EXPECT_EQ(actual.dtype(), x.dtype());
  EXPECT_TRUE(close_to(actual, expected, tolerance_of(x.dtype())));
  for (std::size_t i = 0; i < ours.size(); ++i)
    EXPECT_TRUE(close_to(ours[i].grad(), exact[i].grad(), tolerance_of(ours[i].dtype()))) << "gradient " << i;
}

HT_DEVICE_SUITE(ChannelNorms);

TEST_P(ChannelNorms, MatchPlainOpsForEveryKindOfTile) {
  manual_seed(1);
  // A lane for a tile; ragged and whole packs; a last tile of fewer images; pieces; more tiles than lanes.
  for (const Shape& shape : {Shape{131, 38, 1}, Shape{67, 6, 3}, Shape{23, 6, 49}, Shape{3, 4, 64},
                             Shape{7, 2, 196}, Shape{2, 4, 2051}, Shape{1, 2, 4104}, Shape{35, 2, 520}}) {
    for (const DType dtype : {DType::f32, shape[0] < 10 ? DType::f16 : DType::bf16}) {
      for (const std::int64_t groups : {0, 2}) expect_as_composed(randn(shape, on(dtype)) + 1, groups);
    }
  }
}

TEST_P(ChannelNorms, TakeUnalignedAndStridedInputs) {
  manual_seed(2);
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const std::int64_t groups : {0, 3}) {
      expect_as_composed(reshape(slice(randn({289}, on(dtype)), 0, 1, 289), {2, 6, 24}), groups);
      expect_as_composed(transpose(randn({9, 6, 4}, on(dtype)), 0, 2), groups);
    }
  }
}

TEST_P(ChannelNorms, LoseNothingToALargeMeanOrAnOutlier) {
  manual_seed(3);
  for (const std::int64_t groups : {0, 1}) {
    expect_as_composed(randn({3, 2, 2500}, on()) + 1e6, groups);
    const Tensor spiked = randn({3, 2, 2500}, on());
    slice(flatten(spiked), 0, 0, 1).fill_(1e4);
    expect_as_composed(spiked, groups);
    const Tensors flat{full({3, 2, 50}, 12345.678, on()), {}, {}};
    EXPECT_THAT(values_of(fused_norm(flat, groups)), Each(0));
  }
}

TEST_P(ChannelNorms, KeepANanToItsOwnChannel) {
  const Tensor x = reshape(data({1, not_a_number, 3, 5}), {2, 2});
  EXPECT_THAT(values_of(batch_norm(x, {}, {}, {}, {}, {.training = true, .eps = 0})),
              ElementsAre(-1, ::testing::IsNan(), 1, ::testing::IsNan()));
}

TEST_P(ChannelNorms, MoveRunningStatisticsOfAnyLayoutAndType) {
  manual_seed(4);
  const Tensor x = randn({5, 3, 700}, on(DType::bf16)) * 3 + 2;
  const Tensor sets = by_channel(in_fp64(x));
  const Tensor variance = sum(pow(sets - mean(sets, 1, true), 2), 1) / (sets.size(1) - 1);
  for (const DType dtype : real_types) {
    const Tensor both = ones({3, 2}, on(dtype));
    const auto column = [&](int i) { return squeeze(slice(both, 1, i, i + 1), 1); };
    batch_norm(x, column(0), column(1), {}, {}, {.training = true, .momentum = 0.25});
    EXPECT_TRUE(close_to(column(0), 0.75 + 0.25 * mean(sets, 1), tolerance_of(dtype)));
    EXPECT_TRUE(close_to(column(1), 0.75 + 0.25 * variance, tolerance_of(dtype)));
  }
}

TEST_P(ChannelNorms, GiveEmptyInputsZeroGradientsAndLeaveTheStatistics) {
  for (const Shape& shape : {Shape{0, 2, 3}, Shape{3, 2, 0}}) {
    const Tensors x = norm_inputs(zeros(shape, on()));
    const Tensor running = data({1, 2});
    const Tensor y = batch_norm(x[0], running, running, x[1], x[2], in_training) +
                     batch_norm(x[0], running, running, x[1], x[2]) + group_norm(x[0], 2, x[1], x[2]);
    sum(y).backward();
    EXPECT_EQ(x[0].grad().shape(), shape);
    for (const int i : {1, 2}) EXPECT_THAT(values_of(x[i].grad()), ElementsAre(0, 0));
    EXPECT_THAT(values_of(running), ElementsAre(1, 2));
  }
}

TEST_P(ChannelNorms, FollowAutocastsRules) {
  const Autocast amp(DType::bf16);
  for (const DType dtype : real_types) {
    const Tensors x = norm_inputs(randn({2, 2, 3}, on(dtype)));
    EXPECT_EQ(fused_norm(x, 0).dtype(), dtype);
    EXPECT_EQ(fused_norm(x, 2).dtype(), DType::f32);
    EXPECT_EQ(group_norm(x[0], 2, {}, {}, {.dtype = DType::bf16}).dtype(), DType::bf16);
  }
}

TEST_P(ChannelNorms, BetweenConvolutionsKeepOnlyTheirInputUnderARecipe) {
  const Tensor images = randn({4, 8, 16, 16}, on());
  const Tensors leaves{randn({8, 8, 1, 1}, trainable()), randn({8}, trainable()), randn({8}, trainable())};
  for (const std::int64_t groups : {0, 4}) {
    std::vector<Tensors> gradients;
    for (const bool recompute : {false, true}) {
      const SaveScope scope({.recompute_norms = recompute});
      const std::size_t before = live_bytes();
      const Tensor loss = [&] {
        const Tensor hidden = relu(fused_norm({conv2d(images, leaves[0]), leaves[1], leaves[2]}, groups));
        return sum(conv2d(hidden, leaves[0]));
      }();
      EXPECT_EQ((live_bytes() - before) / images.nbytes(), recompute ? 1 : 2);
      gradients.push_back(grad({loss}, leaves));
    }
    EXPECT_TRUE(same_bits(gradients[1], gradients[0]));
  }
}

TEST_P(ChannelNorms, WithFrozenWeightsAndStatisticsKeepNoInput) {
  const Tensor x = randn({4, 2, 1024}, trainable());
  const std::size_t before = live_bytes();
  const Tensor loss = sum(batch_norm(x * 1, data({0, 0}), data({4, 4}), data({6, 6}), {}, {.eps = 0}));
  EXPECT_LT(live_bytes() - before, x.nbytes() / 4);
  loss.backward();
  EXPECT_THAT(values_of(x.grad()), Each(3));
}

TEST(ChannelNormsOnTheCpu, GiveTheSameBitsOnAnyNumberOfThreads) {
  const Tensors x = norm_inputs(randn({9, 4, 3001}));
  const int threads = omp_get_max_threads();
  for (const std::int64_t groups : {0, 2}) {
    const auto results = [&](int count) {
      omp_set_num_threads(count);
      const Tensor y = fused_norm(x, groups);
      Tensors all = grad({sum(y * y * y)}, x);
      all.push_back(y);
      return all;
    };
    EXPECT_TRUE(same_bits(results(3), results(1)));
  }
  omp_set_num_threads(threads);
}

TEST(ChannelNormsOnTheCpu, ExplainBadArguments) {
  const Tensor x = ones({2, 4, 3});
  const Tensor v = ones({4});
  EXPECT_ERROR(batch_norm(v, v, v), "batch_norm: expected an input [batch, channels, ...], got [4]");
  EXPECT_ERROR(batch_norm(x.to(DType::i32), v, v), "batch_norm: expected a floating");
  EXPECT_ERROR(batch_norm(x, {}, {}), "expected a running mean and variance outside training");
  EXPECT_ERROR(batch_norm(x, v, {}, {}, {}, in_training), "or neither");
  EXPECT_ERROR(batch_norm(x, v, ones({3})),
               "expected a running variance [4] for an input of shape [2, 4, 3], got [3]");
  EXPECT_ERROR(batch_norm(x, v.to(DType::i64), v), "expected a floating running mean, got i64");
  EXPECT_ERROR(batch_norm(x, v.clone().set_requires_grad(), v), "that require no gradient");
  EXPECT_ERROR(batch_norm(x, expand(ones({1}), {4}), v, {}, {}, in_training), "to an expanded tensor");
  EXPECT_ERROR(batch_norm(x, v, v, {}, {}, {.momentum = 1.5}), "expected a momentum from 0 to 1, got 1.5");
  EXPECT_ERROR(batch_norm(x, v, v, {}, {}, {.eps = -1}), "expected an eps of 0 or more, got -1");
  EXPECT_ERROR(batch_norm(ones({1, 4}), v, v, {}, {}, in_training), "more than one value for each channel");
  EXPECT_ERROR(group_norm(x, 3),
               "group_norm: expected a number of groups that divides the channels of [2, 4, 3], got 3");
  EXPECT_ERROR(group_norm(x, 0), "got 0");
  EXPECT_ERROR(group_norm(x, 2, v, ones({4, 1})), "group_norm: expected a bias [4]");
  EXPECT_ERROR(group_norm(x, 2, {}, {}, {.dtype = DType::i32}), "group_norm: expected a floating");
  const DryRun dry;
  EXPECT_ERROR(batch_norm(x.to(Device::cuda()), v, v, {}, {}, in_training),
               "expected all tensors on one device");
}

}  // namespace
}  // namespace halftape
