#include <halftape/homes.h>

#include "ops/tables.h"
#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

HT_DEVICE_SUITE(LargeTables);

/// 37 classes in slices of 16, and 7 rows in chunks of 4: the last of each is short.
struct SmallHead {
  SmallHead(Device device, DType dtype, bool trains)
      : x((wave({7, 10}, 1) * 4).to(dtype).to(device).set_requires_grad()),
        weight(wave({37, 10}, 2).to(dtype).to(device).set_requires_grad(trains)),
        // Later slices hold larger logits, so earlier sums must be rescaled.
        bias((arange(37) / 8).to(dtype).to(device).set_requires_grad(trains)),
        targets(from_vector<std::int64_t>({0, 36, 5, 16, 15, 32, 20}, {7}, {.device = device})),
        inputs(trains ? Tensors{x, weight, bias} : Tensors{x}) {}

  Tensor sliced(Reduction reduction, std::int64_t slice = 16) const {
    return linear_cross_entropy(x, weight, targets, {bias, 5, reduction, 4, slice});
  }
  Tensor composed(Reduction reduction) const {
    return cross_entropy(linear(x, weight, bias), targets, {5, reduction});
  }
  /// The loss, then the gradients. Each row has an upstream gradient of its own.
  Tensors results(const Tensor& loss) const {
    Tensors all =
        grad({sum(loss * (wave(loss.shape(), 3) - 0.25).to(loss.dtype()).to(loss.device()))}, inputs);
    all.push_back(loss.detach());
    return all;
  }

  Tensor x, weight, bias, targets;
  Tensors inputs;
};

TEST_P(LargeTables, ASlicedHeadIsTheComposedLoss) {
  for (const bool trains : {false, true}) {
    const SmallHead exact(Device::cpu(), DType::f64, trains);
    const SmallHead head(device(), DType::f32, trains);
    for (const auto& [dtype, reduction, slice] : {std::tuple{DType::f32, Reduction::mean, 16},
                                                  {DType::f32, Reduction::none, 100},
                                                  {DType::bf16, Reduction::sum, 16},
                                                  {DType::f16, Reduction::none, 13}}) {
      const Tensors expected = exact.results(exact.composed(reduction));
      const Autocast scope({.dtype = dtype, .enabled = is_half(dtype)});
      const Tensors actual = head.results(head.sliced(reduction, slice));
      for (std::size_t i = 0; i < expected.size(); ++i)
        EXPECT_TRUE(close_to(actual[i], expected[i], tolerance_of(dtype))) << trains << dtype << i;
    }
  }
}

TEST_P(LargeTables, ASlicedHeadAddsToAGradientOfAnyType) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const SmallHead head(device(), dtype, true);
    const Tensor once = head.results(head.composed(Reduction::sum))[1];
    for (int pass = 0; pass < 2; ++pass)
      (head.sliced(Reduction::sum, 24) * (wave({}, 3).item<double>() - 0.25)).backward();
    EXPECT_EQ(head.weight.grad().dtype(), dtype);
    EXPECT_TRUE(close_to(head.weight.grad(), once * 2, tolerance_of(dtype)));
  }
}

TEST(LargeTable, KeepsItsBitsInACheckpoint) {
  for (const bool trains : {false, true}) {
    const SmallHead head(Device::cpu(), DType::f32, trains);
    EXPECT_TRUE(same_bits(head.results(checkpoint([&] { return head.sliced(Reduction::mean); })),
                          head.results(head.sliced(Reduction::mean))));
  }
}

TEST_P(LargeTables, ASlicedHeadHandlesExtremeRows) {
  for (const bool trains : {false, true}) {
    // The first slice is masked. The target leads by 20, so that 1 - p is far below FP32's rounding.
    const Tensor x = ones({1, 1}, trainable());
    const Tensor weight = reshape(data({1, 1, 1020, 1000}), {4, 1}).set_requires_grad(trains);
    const LinearCrossEntropyOptions masked{.bias = data({-inf, -inf, 0, 0}), .slice_classes = 2};
    linear_cross_entropy(x, weight, indices({2}), masked).backward();
    EXPECT_NEAR(x.grad().item<double>() / (-20 * std::exp(-20)), 1, 1e-4);
    EXPECT_EQ(linear_cross_entropy(x, weight, indices({0}), masked).item<float>(), inf);
    EXPECT_TRUE(
        std::isnan(linear_cross_entropy(x * not_a_number, weight, indices({2}), masked).item<float>()));
    EXPECT_ERROR(linear_cross_entropy(x, weight, indices({4}), masked).item<float>(), "target 4");

    const Tensor no_rows = ones({0, 1}, trainable());
    const Tensor nothing = linear_cross_entropy(no_rows, weight, indices({}), masked);
    EXPECT_EQ(nothing.item<float>(), 0);
    EXPECT_THAT(values_of(grad({nothing}, {trains ? weight : no_rows})[0]), Each(0));
    EXPECT_ERROR(linear_cross_entropy(x, weight, indices({2}), {.slice_classes = 0}),
                 "a positive slice_classes");
  }
}

TEST_P(LargeTables, RareClassesKeepTheirGradientInFp16WithNoLossScale) {
  constexpr std::int64_t classes = 4000;
  const Tensor weight = zeros({classes, 2}, trainable());
  const Autocast scope(DType::f16);
  (linear_cross_entropy(ones({1, 2}, on()), weight, indices({0}), {.slice_classes = 2048}) / 8192).backward();
  EXPECT_TRUE(
      close_to(slice(weight.grad(), 0, 1, classes), full({classes - 1, 2}, 1.0 / classes / 8192), 1e-3));
}

TEST_P(LargeTables, ASlicedHeadGivesTheSameBitsFromItsHome) {
  for (const bool trains : {false, true}) {
    const auto gradients = [&](bool away) {
      const SmallHead head(device(), DType::f32, trains);
      if (away) set_home(head.weight, device().is_cuda() ? Home::host : Home::file);
      if (away && trains && device().is_cuda()) set_gradient_home(head.weight, Home::host);
      head.sliced(Reduction::mean, 24).backward();
      EXPECT_EQ(home_of(head.weight) != Home::device, away);
      return gradients_of(head.inputs);
    };
    EXPECT_TRUE(same_bits(gradients(true), gradients(false)));
  }
}

TEST_P(LargeTables, AnEmbeddingGivesTheSameBitsFromItsHome) {
  // Three pieces of the table visit, one after another.
  const std::int64_t count = 2 * visit_piece_bytes(device()) / 64 + 3;
  const Tensor ids = indices({count - 1, 0, count / 2, 1, count / 2, count / 2 - 2});
  const Tensor values = reshape(arange(6 * 16, on()), {6, 16});
  const auto results = [&](bool away) {
    const Tensor table = from_vector(Floats(count * 16, 1), {count, 16}, on()).set_requires_grad();
    for (const std::int64_t row : {std::int64_t{0}, count / 2, count - 1})
      slice(table.detach(), 0, row, row + 1).fill_(row);
    if (away) set_home(table, device().is_cuda() ? Home::host : Home::file);
    const Tensor rows = embedding(ids, table);
    table.set_grad(from_vector(Floats(count * 16, 1), {count, 16}, on()));
    if (away) set_home(table.grad(), home_of(table));
    rows.backward(values);
    EXPECT_EQ(home_of(table.grad()) != Home::device, away);
    return Tensors{rows.detach(), embedding(ids, table.grad())};
  };
  const Tensors away = results(true);
  EXPECT_TRUE(same_bits(away, results(false)));
  EXPECT_THAT(values_of(slice(away[0], 1, 0, 1)), ElementsAre(count - 1, 0, count / 2, 1, count / 2, 1));
  EXPECT_THAT(values_of(slice(away[1], 1, 0, 1)), ElementsAre(1, 17, 97, 49, 97, 81));
}

TEST(LargeTable, InHalfPrecisionIsSlicedOnTheCpu) {
  constexpr std::int64_t classes = 1 << 14;
  const Tensor table =
      empty({classes, 512}, {DType::bf16}).copy_(wave({classes, 1}, 0) / 64).set_requires_grad();
  ASSERT_EQ(slice_rows(table), 2048);
  const Tensor ids = from_vector<std::int64_t>({classes - 1, 3, classes - 1}, {3});
  const std::size_t before = memory_stats(Device::cpu()).live_bytes;
  reset_peak_memory(Device::cpu());
  const Tensor x = embedding(ids, table);
  sum(x).backward();
  EXPECT_LT(memory_stats(Device::cpu()).peak_bytes - before, 1.5 * table.nbytes());
  EXPECT_THAT(values_of(mean(embedding(ids, table.grad()), 1)), ElementsAre(2, 1, 2));
  const NoGrad guard;
  EXPECT_TRUE(same_bits({table_logits(x, table)}, {linear(x, table)}));
}

TEST(LargeTable, NeedsLittleRoomBesideItsGradient) {
  const auto room_for = [](Device device, const Shape& shape, DType dtype, std::int64_t rows) {
    const DryRun dry;
    const Tensor weight = empty(shape, {dtype, device, dtype == DType::f32});
    const Tensor x = empty({rows, shape[1]}, {DType::f32, device, true});
    const std::size_t before = memory_stats(device).live_bytes;
    const Autocast scope(DType::bf16);
    linear_cross_entropy(x, weight, zeros({rows}, {DType::i64, device})).backward();
    return memory_stats(device).peak_bytes - before - (weight.requires_grad() ? weight.nbytes() : 0);
  };
  EXPECT_LT(room_for(Device::cpu(), {49152, 576}, DType::bf16, 512), 8 * MiB);
  EXPECT_LT(room_for(Device::cuda(), {128256, 4096}, DType::f32, 2048), 160 * MiB);
}

TEST_P(LargeTables, AHeadsLastChunkScalesItsGradientInBackward) {
  const auto gradients = [](DType dtype, Device where, bool fused) {
    const Tensors leaves{wave({5, 256}, 1).to(dtype).to(where).set_requires_grad(),
                         (wave({2051, 256}, 2) / 8).to(dtype).to(where).set_requires_grad()};
    const Tensor targets = arange(5, {.device = where}) * 500;
    const Tensor loss = fused ? linear_cross_entropy(leaves[0], leaves[1], targets, {.chunk_rows = 2})
                              : cross_entropy(linear(leaves[0], leaves[1]), targets);
    (loss * 3).backward({.retain_graph = true});
    (loss * -1).backward();
    return gradients_of(leaves);
  };
  const Tensors expected = gradients(DType::f64, Device::cpu(), false);
  for (const bool in_half : {false, true}) {
    const Autocast amp({.dtype = DType::f16, .enabled = in_half});
    const Tensors actual = gradients(DType::f32, device(), true);
    for (const int i : {0, 1})
      EXPECT_TRUE(close_to(actual[i], expected[i], 4 * tolerance_of(in_half ? DType::f16 : DType::f32)))
          << in_half << i;
  }
}

TEST_P(LargeTables, ProjectionsOfOneInputSumItsGradientInTheirMatmuls) {
  const auto cost_with = [](int projections) {
    const DryRun dry;
    const Tensor weight = ones({1, 64}, on());
    const auto step = [&] {
      const Tensor x = ones({1024, 64}, trainable()) * 2;
      Tensors results;
      for (int i = 0; i < projections; ++i) results.push_back(linear(x, weight));
      sum(cat(results)).backward();
    };
    return dry_run(step, {.device = device()}).compute_cost;
  };
  // A further projection reads x, then reads and writes its gradient. The first only writes it.
  const double pass = (cost_with(3) - cost_with(2)) / 3;
  EXPECT_NEAR(pass / (1024 * 64 * 4) / (device().is_cuda() ? 100 : 10), 1, 0.1);
}

}  // namespace
}  // namespace halftape
