#include <cmath>

#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

bool all_finite(const Tensor& x) { return std::isfinite(sum(x.to(DType::f32)).item<float>()); }

HT_DEVICE_SUITE(Numerics);

TEST_P(Numerics, MaskedAttentionInFp16) {
  // Every score is -20, and the values are the identity, so the output is the weights.
  const Tensor query = full({4, 4}, 2.5, trainable(DType::f16));
  const Tensor key = full({4, 4}, -4.0, trainable(DType::f16));
  const Tensor positions = arange(4, {.device = device()});
  const Tensor value = (unsqueeze(positions, 1) == positions).to(DType::f16).set_requires_grad();
  for (const Tensor& padding : {positions >= 1, where(positions >= 1, 0.0, -inf)}) {
    const Tensor weights =
        scaled_dot_product_attention(query, key, value, {.attn_mask = padding, .is_causal = true});
    const auto third = FloatNear(1.0f / 3, 1e-3f);
    EXPECT_THAT(values_of(weights),
                ElementsAre(0, 0, 0, 0, 0, 1, 0, 0, 0, 0.5, 0.5, 0, 0, third, third, third));
    weights.backward(randn({4, 4}, on()));
    for (const Tensor& input : {query, key, value}) EXPECT_TRUE(all_finite(input.grad()));
  }
}

TEST_P(Numerics, AHugeFiniteMaskKeepsTheGradientNormalised) {
  const Tensor x = zeros({4, 2}, on());
  const Tensor value = ones({4, 2}, trainable());
  sum(scaled_dot_product_attention(x, x, value, {.attn_mask = full({1}, -1e9, on())})).backward();
  EXPECT_THAT(values_of(value.grad()), Each(1));
}

TEST_P(Numerics, MaskedAttentionInFp16OnTensorCores) {
  const Tensor query = full({4, 64}, 2.5, trainable(DType::f16));
  const Tensor key = full({4, 64}, -1.0, trainable(DType::f16));
  const Tensor positions = arange(4, {.device = device()});
  const Tensor value =
      (unsqueeze(positions, 1) == arange(64, {.device = device()})).to(DType::f16).set_requires_grad();
  const Tensor weights =
      scaled_dot_product_attention(query, key, value, {.attn_mask = positions >= 1, .is_causal = true});
  const auto third = FloatNear(1.0f / 3, 1e-3f);
  EXPECT_THAT(values_of(slice(weights, 1, 0, 4)),
              ElementsAre(0, 0, 0, 0, 0, 1, 0, 0, 0, 0.5, 0.5, 0, 0, third, third, third));
  weights.backward(randn({4, 64}, on()));
  for (const Tensor& input : {query, key, value}) EXPECT_TRUE(all_finite(input.grad()));

  value.set_grad({});
  const Tensor lowest = full({1}, std::numeric_limits<float>::lowest(), on());
  sum(scaled_dot_product_attention(query, key, value, {.attn_mask = lowest})).backward();
  EXPECT_THAT(values_of(value.grad()), Each(1));
}

TEST_P(Numerics, LayerNormOfAwkwardRows) {
  Floats alternating(768, 300);
  for (std::size_t i = 1; i < alternating.size(); i += 2) alternating[i] = -300;
  EXPECT_EQ(values_of(layer_norm(data(alternating, DType::f16), {768})), values_of(data(alternating) / 300));
  EXPECT_THAT(values_of(layer_norm(data({10000, 10001, 10002}), {3})),
              ElementsAre(FloatNear(-1.2247f, 1e-4f), 0, FloatNear(1.2247f, 1e-4f)));
  for (const std::int64_t width : {7, 768, 5001}) {
    EXPECT_THAT(values_of(layer_norm(full({width}, 0.1, on(DType::f16)), {width}, {}, {}, {.eps = 1e-12})),
                Each(0));
  }
}

TEST_P(Numerics, ReductionsAreWide) {
  EXPECT_EQ(sum(ones({4096}, on(DType::bf16))).item<float>(), 4096);
  EXPECT_EQ(mean(ones({70000}, on(DType::f16))).item<float>(), 1);
  // The slow tests have both sizes at once. Here the row is full length, then the sum is past FP16.
  const auto loss_of = [](const Tensor& row, std::int64_t rows) {
    return cross_entropy(expand(row, {rows, -1}), zeros({rows}, on(DType::i64))).item<float>();
  };
  EXPECT_NEAR(loss_of(ones({50257}, on(DType::f16)), 3), 10.8249, 1e-4);
  EXPECT_NEAR(loss_of(data({0, 11}, DType::f16), 8192), 11, 1e-4);
}

TEST_P(Numerics, EveryLabelIgnored) {
  const Tensor x = randn({3, 5}, trainable());
  const Tensor weight = randn({5, 5}, trainable());
  const Tensor targets = indices({-100, -100, -100});
  EXPECT_EQ(count_targets(targets).item<int>(), 0);
  for (const Tensor& loss : {cross_entropy(x, targets), linear_cross_entropy(x, weight, targets)}) {
    EXPECT_EQ(loss.item<float>(), 0);
    loss.backward();
  }
  EXPECT_THAT(values_of(x.grad()), Each(0));
  EXPECT_THAT(values_of(weight.grad()), Each(0));
}

TEST_P(Numerics, LabelsOutsideTheClassesAreErrors) {
  const Tensor x = randn({2, 5}, on());
  for (const std::int64_t label : {-4, 5}) {
    const Tensor targets = indices({1, label});
    const std::string text = std::to_string(label);
    EXPECT_ERROR(cross_entropy(x, targets).item<float>(), "target " + text);
    EXPECT_ERROR(linear_cross_entropy(x, ones({5, 5}, on()), targets).item<float>(), "target " + text);
    EXPECT_ERROR(values_of(embedding(targets, x)), "index " + text);
  }
  EXPECT_TRUE(all_finite(cross_entropy(x, indices({1, 5}), {.ignore_index = 5})));
}

TEST_P(Numerics, SizesPast64BitsAreErrors) {
  EXPECT_ERROR(empty({1LL << 31, 1LL << 31}, on()), "more bytes than fit in 64 bits");
  EXPECT_ERROR(empty({1LL << 32, 1LL << 32}, on()), "more elements than fit in 64 bits");
  const Tensor logits = expand(zeros({}, on(DType::bf16)), {42, 1024, 50257});
  EXPECT_EQ(logits.numel(), 2161453056);
  EXPECT_EQ(logits.nbytes(), 4322906112U);
}

TEST_P(Numerics, EmptyDimensions) {
  full({2, 3}, not_a_number, on());  // Dirties the memory that the product will get.
  const Tensor a = zeros({2, 0}, trainable());
  const Tensor b = zeros({0, 3}, trainable());
  const Tensor product = matmul(a, b);
  EXPECT_TRUE(same_bits({product}, {zeros({2, 3})}));
  sum(product).backward();
  EXPECT_EQ(a.grad().shape(), a.shape());
  EXPECT_EQ(b.grad().shape(), b.shape());
  EXPECT_ERROR(matmul(a, zeros({1, 3}, on())), "[2, 0] and [1, 3]");

  const Tensor none = zeros({0, 4}, on());
  EXPECT_EQ(sum(none).item<float>(), 0);
  EXPECT_THAT(values_of(sum(none, 0)), ElementsAre(0, 0, 0, 0));
  EXPECT_EQ((none + ones({4}, on())).shape(), none.shape());
  EXPECT_TRUE(std::isnan(mean(none).item<float>()));
  EXPECT_ERROR(max(none), "empty dimension");
  EXPECT_THAT(values_of(linear(a, zeros({1, 0}, on()), data({7}))), ElementsAre(7, 7));
}

TEST_P(Numerics, AnEmptyBatchGivesZeroGradients) {
  for (const Shape& shape : {Shape{0, 3}, {2, 0}}) {
    nn::Sequential model(nn::Embedding(5, 4),
                         nn::TransformerEncoderLayer(4, 2, {.dim_feedforward = 8, .norm_first = true}));
    model.to(device());
    const Tensor ids = zeros(shape, on(DType::i64));
    const Tensor features = softmax(model(ids), -1);
    (linear_cross_entropy(features, model.parameters()[0], ids) + cross_entropy(features, ids)).backward();
    for (const Tensor& weight : model.parameters()) EXPECT_THAT(values_of(weight.grad()), Each(0));
  }
}

TEST_P(Numerics, RareClassesKeepTheirGradientInFp16) {
  constexpr std::int64_t rows = 4;
  constexpr std::int64_t classes = 50257;
  const Tensor x = ones({rows, 2}, on());
  const Tensor weight = (randn({classes, 2}, on()) * 1e-3).set_requires_grad();
  const Tensor targets = indices({0, 1, 2, 3});
  const auto rare_gradients = [&](bool half) {
    const Autocast scope({.dtype = DType::f16, .enabled = half});
    const Tensor loss = linear_cross_entropy(x, weight, targets, {.reduction = Reduction::sum});
    const double scale = half ? 65536 : 1;
    return slice(grad({loss * (scale / 8192)}, {weight})[0], 0, rows, classes) / scale;
  };
  const Tensor exact = rare_gradients(false);
  EXPECT_TRUE(close_to(exact, full(exact.shape(), 1.0 * rows / classes / 8192), 0.02));
  EXPECT_TRUE(close_to(rare_gradients(true) / exact, ones_like(exact), 1e-3));
}

TEST_P(Numerics, ComparisonsRoundBothSidesAlike) {
  EXPECT_TRUE((data({0.1f}, DType::f16) == 0.1).item<bool>());
  EXPECT_TRUE((data({0.1f}) == 0.1).item<bool>());
  EXPECT_THAT((indices({1, 2}) < 1.5).to_vector<bool>(), ElementsAre(true, false));
  EXPECT_THAT(values_of(indices({1, 3}) / 2), ElementsAre(0.5, 1.5));
  EXPECT_THAT(pow(indices({3, -1, 2}), indices({4, -3, -1})).to_vector<int>(), ElementsAre(81, -1, 0));
}

TEST_P(Numerics, FusedOpsNeverHoldTheirLargeIntermediate) {
  const auto peak_of = [](const std::function<Tensor()>& loss) {
    const std::size_t before = live_bytes();
    reset_peak_memory(device());
    loss().backward();
    return memory_stats(device()).peak_bytes - before;
  };
  const auto attention_peak = [&](std::int64_t length) {
    const Tensor x = randn({length, 4}, trainable());
    return peak_of([&] { return sum(scaled_dot_product_attention(x, x, x, {.is_causal = true})); });
  };
  EXPECT_LE(attention_peak(512), 2 * attention_peak(256));

  const auto head_peak = [&](std::int64_t rows) {
    const Tensor x = randn({rows, 2}, trainable());
    const Tensor weight = randn({1000, 2}, trainable());
    const Tensor targets = zeros({rows}, on(DType::i64));
    return peak_of([&] { return linear_cross_entropy(x, weight, targets, {.chunk_rows = 16}); });
  };
  EXPECT_LT(head_peak(128) - head_peak(32), 1000 * sizeof(float));
}

TEST_P(Numerics, LayerNormIsTheSameAtAnyOffset) {
  for (const std::int64_t width : {7, 768, 5001}) {
    // Multiples of 1/8, which FP32 holds exactly at each of these offsets.
    const Tensor rows = (wave({2, width}, 1) * 16).to(DType::i64).to(DType::f64) / 8;
    const Tensor seed = wave({2, width}, 2);
    const Tensor wide = rows.detach().set_requires_grad();
    const Tensor centred = wide - mean(wide, -1, true);
    const Tensor expected = centred / sqrt(mean(centred * centred, -1, true) + 1e-5);
    expected.backward(seed);
    for (const double offset : {1e3, -1e6}) {
      const Tensor x = (rows + offset).to(DType::f32).to(device()).set_requires_grad();
      const Tensor y = layer_norm(x, {width});
      y.backward(seed.to(DType::f32).to(device()));
      EXPECT_TRUE(close_to(y, expected, tolerance_of(DType::f32))) << width << ' ' << offset;
      EXPECT_TRUE(close_to(x.grad(), wide.grad(), tolerance_of(DType::f32))) << width << ' ' << offset;
      EXPECT_TRUE(same_bits({add_layer_norm(x - 1, ones_like(x), {width}).normalized}, {y}));
    }
    for (const double constant : {0.1, 12345.678, 1e30})
      EXPECT_THAT(values_of(layer_norm(full({2, width}, constant, on()), {width}, {}, {}, {.eps = 1e-12})),
                  Each(0));
  }
}

TEST_P(Numerics, AHeadWithFewRowsAddsToItsGradientInSlices) {
  constexpr std::int64_t classes = 4099;
  const Tensor x = wave({2, 128}, 1).to(DType::f32).to(device());
  const Tensor weight = (wave({classes, 128}, 2) / 8).to(DType::f32).to(device()).set_requires_grad();
  const Tensor targets = indices({0, classes - 1});
  const Tensor expected = grad({cross_entropy(linear(x, weight), targets)}, {weight})[0];
  linear_cross_entropy(x, weight, targets).backward();
  EXPECT_TRUE(close_to(weight.grad(), expected, tolerance_of(DType::f32)));

  const Tensor twice = weight.grad() * 2;
  const std::size_t before = live_bytes();
  const Tensor loss = linear_cross_entropy(x, weight, targets);
  EXPECT_LT(live_bytes() - before, weight.nbytes() / 16);
  loss.backward();
  EXPECT_TRUE(same_bits({weight.grad()}, {twice}));

  const Tensor cleared_meanwhile = linear_cross_entropy(x, weight, targets);
  weight.set_grad({});
  cleared_meanwhile.backward();
  EXPECT_EQ(values_of(weight.grad() * 2), values_of(twice));
}

/// Exits with the number of warnings, since there is only one in a process.
[[noreturn]] void attend_with_masks(std::int64_t batch, const Shape& mask) {
  const CapturedLog log;
  nn::MultiheadAttention attention(4, 2);
  const Tensor x = ones({batch, 3, 4});
  for (int i = 0; i < 2; ++i) attention(x, {zeros(mask), zeros({batch, 3})});
  const Tensor heads = ones({batch, 2, 3, 4});
  scaled_dot_product_attention(heads, heads, heads, {zeros(mask)});
  std::_Exit(static_cast<int>(log.lines.size()));
}

TEST(AttentionMask, OneThatCouldBeMeantForTheBatchWarnsOnce) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(attend_with_masks(2, {2, 3, 3}), ::testing::ExitedWithCode(1), "");
  EXPECT_EXIT(attend_with_masks(2, {2, 1, 3, 3}), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(attend_with_masks(5, {2, 3, 3}), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace halftape
