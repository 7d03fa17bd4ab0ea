#include <cmath>

#include "support/tensors.h"

// What the ops of a Llama block promise beyond their values, which the Ops and Sizes suites check.

namespace halftape {
namespace {

HT_DEVICE_SUITE(DecoderOps);

std::vector<Shape> shapes_saved_for(const Tensor& result) {
  const Tape tape(result);
  std::vector<Shape> shapes;
  for (const SavedInfo& saved : tape[tape.size() - 1].saved) shapes.push_back(saved.shape);
  return shapes;
}

TEST_P(DecoderOps, RmsNormTakesAFrozenWeightOfAnotherType) {
  for (const auto& [dtype, weight_dtype] : {std::pair{DType::f32, DType::bf16}, {DType::f16, DType::f32}}) {
    const Tensor x = randn({3, 16}, trainable(dtype));
    const Tensor weight = randn({16}, on(weight_dtype));
    const Tensor seed = randn({3, 16}, on(dtype));
    const auto results = [&](const Tensor& scale) {
      const Tensor y = rms_norm(x, {16}, scale);
      return Tensors{y, grad({sum(y * seed)}, {x})[0]};
    };
    EXPECT_EQ(results(weight)[0].dtype(), dtype);
    EXPECT_TRUE(same_bits(results(weight), results(weight.to(DType::f32).clone().set_requires_grad())));
  }
}

TEST_P(DecoderOps, RmsNormModuleWritesTheTypeOfTheMatmul) {
  nn::RMSNorm norm(2, {.eps = 3});
  norm.to(device());
  EXPECT_TRUE(norm.named_parameters().size() == 1 && norm.state_dict().at("weight").shape() == Shape{2});
  EXPECT_TRUE(nn::RMSNorm(2, {.elementwise_affine = false}).parameters().empty());
  const Tensor x = data({1, -1});
  const Autocast scope(DType::bf16);
  EXPECT_TRUE(same_bits({norm(x.to(DType::bf16))}, {data({0.5, -0.5})}));
  EXPECT_TRUE(same_bits({norm.forward_for_matmul(x)}, {data({0.5, -0.5}, DType::bf16)}));
  const auto [stream, normalized] = norm.add_for_matmul(data({3, 0}), data({-2, -1}, DType::bf16));
  EXPECT_TRUE(same_bits({stream, normalized}, {x, data({0.5, -0.5}, DType::bf16)}));
}

TEST_P(DecoderOps, ALinearNeedNotKeepTheResultOfRmsNormOrSwiglu) {
  const Tensors inputs{randn({16, 8}, trainable()), randn({32, 8}, trainable()), randn({32, 8}, trainable()),
                       randn({4, 32}, trainable())};
  const auto mlp = [&](SavePolicy policy) {
    const SaveScope scope(policy);
    const Tensor normalized = rms_norm(inputs[0], {8});
    return sum(linear(swiglu(linear(normalized, inputs[1]), linear(normalized, inputs[2])), inputs[3]));
  };
  const auto held = [&](SavePolicy policy) {
    const Tensor loss = mlp(policy);
    return live_bytes();
  };
  EXPECT_EQ(held({}) - held({.recompute_norms = true}), 16U * 8 * 4);
  EXPECT_EQ(held({}) - held({.recompute_activations = true}), 16U * 32 * 4);
  EXPECT_TRUE(same_bits(grad({mlp(SavePolicy::cheap())}, inputs), grad({mlp({})}, inputs)));
}

TEST_P(DecoderOps, SwigluAndRotaryKeepLittle) {
  const Tensor x = randn({1, 3, 2, 8}, trainable());
  EXPECT_THAT(shapes_saved_for(swiglu(x, x * 2)), ElementsAre(x.shape(), x.shape()));
  EXPECT_THAT(shapes_saved_for(rotary_embedding(x, indices({0, 1, 2}), ones({4}, on()))),
              ElementsAre(Shape{1, 3}, Shape{4}));
}

// BF16 cannot tell these two positions apart.
TEST_P(DecoderOps, RotaryAnglesAreFp32UnderAutocast) {
  const Autocast scope(DType::bf16);
  const Tensor expected =
      from_vector({std::cos(256.0), std::sin(256.0), std::cos(257.0), std::sin(257.0)}, {1, 2, 1, 2});
  for (const DType dtype : {DType::bf16, DType::f32}) {
    const Tensor y =
        rotary_embedding(reshape(data({1, 0, 1, 0}, dtype), {1, 2, 1, 2}), indices({256, 257}), data({1}));
    EXPECT_EQ(y.dtype(), dtype);
    EXPECT_TRUE(close_to(y, expected, tolerance_of(dtype)));
  }
}

TEST_P(DecoderOps, ChangingOneDocumentLeavesTheNextBitForBit) {
  constexpr std::int64_t first_length = 21;
  constexpr std::int64_t length = 40;
  const Tensor positions =
      cat({arange(first_length), arange(length - first_length)}).to(DType::i32).to(device());
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor second = randn({4, length - first_length, 32}, trainable(dtype));
    const auto results_for_second = [&](double size_of_first) {
      const Tensor x = cat({randn({4, first_length, 32}, on(dtype)) * size_of_first, second}, 1);
      const Tensor y = scaled_dot_product_attention(
          slice(x, 0, 0, 2), slice(x, 0, 2, 3), slice(x, 0, 3, 4),
          {.is_causal = true, .enable_gqa = true, .document_positions = positions});
      return Tensors{slice(y, 1, first_length, length), grad({sum(y * y)}, {second})[0]};
    };
    EXPECT_TRUE(same_bits(results_for_second(1), results_for_second(100)));
  }
}

TEST_P(DecoderOps, AttentionNeverReadsTheTilesThatAreHidden) {
  constexpr std::int64_t hidden = 128;
  const Tensor positions = (arange(3) + 4).to(DType::i32).to(device());
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Tensor query = randn({3, 32}, trainable(dtype));
    const Tensor seen = randn({7, 32}, trainable(dtype));
    const auto results = [&](const AttentionOptions& options, float past) {
      const Tensor keys = cat({full({hidden, 32}, past, on(dtype)), seen});
      const Tensor y = scaled_dot_product_attention(query, keys, keys, options);
      const Tensors gradients = grad({sum(y * y)}, {query, seen});
      return Tensors{y, gradients[0], gradients[1]};
    };
    for (const AttentionOptions& options :
         {AttentionOptions{.is_causal = true, .window = 5, .query_offset = hidden + 4},
          {.is_causal = true, .document_positions = positions, .query_offset = hidden + 4}})
      EXPECT_TRUE(same_bits(results(options, not_a_number), results(options, 0)));
  }
}

TEST_P(DecoderOps, GroupedAttentionCopiesNoKeysOrValues) {
  const Tensor cache = randn({1, 40, 2, 32}, trainable(DType::bf16));
  const Tensor keys = transpose(slice(cache, 1, 0, 33), 1, 2);
  const Tensor query = randn({1, 8, 1, 32}, on(DType::bf16));
  const std::size_t before = live_bytes();
  const Tensor y = scaled_dot_product_attention(query, keys, keys, {.enable_gqa = true});
  EXPECT_EQ(live_bytes() - before, 8U * (32 * 2 + 2 * 4));  // The result, and two statistics for each query.
}

TEST_P(DecoderOps, AttentionWithNothingToSeeGivesZeros) {
  const AttentionOptions options{.is_causal = true, .enable_gqa = true, .window = 1, .query_offset = 2};
  const Tensor keys = ones({1, 2, 32}, trainable(DType::f16));
  for (const std::int64_t queries : {0, 1, 3}) {
    const Tensor y =
        scaled_dot_product_attention(ones({2, queries, 32}, on(DType::f16)), keys, keys, options);
    EXPECT_EQ(values_of(y), Floats(2 * queries * 32));
    EXPECT_THAT(values_of(grad({sum(y)}, {keys})[0]), Each(0));
  }
}

TEST(DecoderWork, CountsOnlyTheScoresInTheWindow) {
  const auto flops = [](const AttentionOptions& options) {
    const auto step = [&] {
      scaled_dot_product_attention(zeros({4, 5, 8}), zeros({2, 7, 8}), zeros({2, 7, 8}), options);
    };
    return dry_run(step, {.device = Device::cpu()}).matmul_flops / (4 * 2 * 2 * 8);
  };
  EXPECT_EQ(flops({.enable_gqa = true}), 5 * 7);
  EXPECT_EQ(flops({.is_causal = true, .enable_gqa = true, .query_offset = 2}), 3 + 4 + 5 + 6 + 7);
  EXPECT_EQ(flops({.is_causal = true, .enable_gqa = true, .window = 4, .query_offset = 2}),
            3 + 4 + 4 + 4 + 4);
}

TEST(DecoderArguments, AreChecked) {
  const Tensor x = zeros({2, 3, 5, 4});
  const Tensor positions = zeros({3}, {DType::i32});
  EXPECT_ERROR(rms_norm(x, {4}, ones({5})), "rms_norm: expected a weight of shape");
  EXPECT_ERROR(swiglu(x, ones({4})), "of one shape");
  EXPECT_ERROR(rotary_embedding(zeros({2, 3, 5, 3}), positions, ones({1})), "even size");
  EXPECT_ERROR(rotary_embedding(x, zeros({3}), ones({2})), "expected indices");
  EXPECT_ERROR(rotary_embedding(x, zeros({2, 1}, {DType::i64}), ones({2})), "expected positions");
  EXPECT_ERROR(rotary_embedding(x, positions, ones({4})), "expected frequencies");
  EXPECT_ERROR(rotary_embedding(x, positions, ones({2}, {DType::bf16})), "in f32 or f64");
  EXPECT_ERROR(rotary_embedding(x, positions, ones({2}).set_requires_grad()), "no gradient");

  const auto attend = [&](const AttentionOptions& options) {
    scaled_dot_product_attention(x, x, x, options);
  };
  EXPECT_ERROR(attend({.window = 2}), "need is_causal");
  EXPECT_ERROR(attend({.document_positions = zeros({2, 5}, {DType::i32})}), "need is_causal");
  EXPECT_ERROR(attend({.is_causal = true, .window = 0}), "a window of 1 or more");
  EXPECT_ERROR(attend({.is_causal = true, .document_positions = positions}), "expected document_positions");
  EXPECT_ERROR(attend({.is_causal = true, .document_positions = zeros({2, 5})}), "of type i32");
  for (const std::int64_t offset : {-1, 6})
    EXPECT_ERROR(attend({.query_offset = offset}), "a query_offset from 0 to");
  const Tensor two_heads = zeros({2, 2, 5, 4});
  EXPECT_ERROR(scaled_dot_product_attention(x, two_heads, two_heads, {.enable_gqa = true}), "a multiple of");
}

}  // namespace
}  // namespace halftape
