#include <cmath>

#include "support/tensors.h"

// Sizes that cross tiles, packs and blocks, and odd addresses. Fused ops are compared with plain ones in
// FP64.

namespace halftape {
namespace {

using Formula = std::function<Tensor(const Tensors&)>;

/// `actual` on inputs of `dtype`, against `expected` on the same values in FP64 on the CPU.
void expect_same(const Formula& actual, const Formula& expected, const std::vector<Shape>& shapes,
                 DType dtype, Device device) {
  SCOPED_TRACE(::testing::PrintToString(shapes[0]) + " in " + std::string(to_string(dtype)));
  Tensors inputs;
  Tensors exact;
  for (const Shape& shape : shapes) {
    const Tensor values = randn(shape, {dtype});
    exact.push_back(values.to(DType::f64).set_requires_grad());
    inputs.push_back(values.to(device).set_requires_grad());
  }
  const Tensor seed = randn(no_grad(expected)(exact).shape(), {dtype});
  const RandomState random = random_state();
  const Tensor output = actual(inputs);
  set_random_state(random);
  const Tensor wanted = expected(exact);
  EXPECT_TRUE(close_to(output, wanted, tolerance_of(dtype)));
  output.backward(seed.to(device));
  wanted.backward(seed);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    EXPECT_TRUE(close_to(inputs[i].grad(), exact[i].grad(), tolerance_of(dtype))) << "gradient " << i;
  }
}

Tensor plain_softmax(const Tensor& x) { return exp(x) / sum(exp(x), -1, true); }

Tensor plain_attention(const Tensors& x, const Tensor& allowed) {
  const Tensor scores = matmul(x[0], transpose(x[1], -1, -2)) / std::sqrt(x[0].size(-1));
  return matmul(plain_softmax(where(allowed, scores, -inf)), x[2]);
}

/// Causal attention over [batch, length, heads, size], as a decoder calls it. Keys and values are the start
/// of a longer buffer.
Formula decoder_attention(const AttentionOptions& options) {
  return [options](const Tensors& x) {
    const auto cached = [](const Tensor& all) { return transpose(slice(all, 1, 0, -1), 1, 2); };
    return scaled_dot_product_attention(transpose(x[0], 1, 2), cached(x[1]), cached(x[2]), options);
  };
}

/// The same with a dense mask, and with keys and values repeated for each head.
Formula masked_decoder_attention(const AttentionOptions& options) {
  return [options](const Tensors& x) {
    const Tensor distance =
        unsqueeze(arange(x[0].size(1)), 1) + options.query_offset - arange(x[1].size(1) - 1);
    Tensor allowed = (distance >= 0) & (distance < options.window.value_or(1 << 30));
    if (const Tensor& positions = options.document_positions; positions.defined())
      allowed = allowed & (distance <= reshape(positions.to(Device::cpu()), {positions.size(0), 1, -1, 1}));
    if (options.attn_mask.defined()) allowed = allowed & options.attn_mask.to(Device::cpu());
    const auto repeated = [&](const Tensor& shared) {
      return flatten(expand(unsqueeze(shared, 3), {-1, -1, -1, x[0].size(2) / shared.size(2), -1}), 2, 3);
    };
    return decoder_attention({.attn_mask = allowed, .dropout_p = options.dropout_p})(
        {x[0], repeated(x[1]), repeated(x[2])});
  };
}

Tensor looped_product(const Tensor& a, const Tensor& b) {
  const auto left = a.to_vector<double>();
  const auto right = b.to_vector<double>();
  const std::int64_t depth = a.size(1);
  const std::int64_t columns = b.size(1);
  std::vector<double> sums(a.size(0) * columns);
  for (std::int64_t at = 0; at < std::ssize(sums); ++at) {
    for (std::int64_t k = 0; k < depth; ++k)
      sums[at] += left[at / columns * depth + k] * right[k * columns + at % columns];
  }
  return from_vector(sums, {a.size(0), columns});
}

HT_DEVICE_SUITE(Sizes);

TEST_P(Sizes, MatmulInEveryLayout) {
  const auto laid_out = [](const Tensor& x, int layout) {
    if (layout == 0) return x;
    if (layout == 1) return transpose(transpose(x, 0, 1).contiguous(), 0, 1);
    return slice(cat({slice(x, 1, 0, 1), x}, 1), 1, 1, x.size(1) + 1);  // Odd address and pitch.
  };
  for (const Shape& size :
       {Shape{1, 1, 1}, {53, 300, 19}, {7, 17, 531}, {601, 9, 270}, {1, 70, 33}, {65, 1, 40}}) {
    for (const DType dtype : real_types) {
      const Tensor a = randn({size[0], size[2]}, on(dtype));
      const Tensor b = randn({size[2], size[1]}, on(dtype));
      const Tensor expected = looped_product(a, b);
      for (int layouts = 0; layouts < 9; ++layouts) {
        EXPECT_TRUE(close_to(matmul(laid_out(a, layouts % 3), laid_out(b, layouts / 3)), expected,
                             tolerance_of(dtype)))
            << size << ", layouts " << layouts;
      }
    }
  }
}

TEST_P(Sizes, MatmulOfSeveralUnevenTiles) {
  const Formula product = [](const Tensors& x) { return matmul(x[0], x[1]); };
  const Formula layer = [](const Tensors& x) { return linear(x[0], x[1], x[2]); };
  for (const DType dtype : real_types) {
    expect_same(layer, layer, {{333, 131}, {271, 131}, {271}}, dtype, device());
    expect_same(product, product, {{3, 65, 129}, {3, 129, 67}}, dtype, device());
  }
}

// A convolution's filter gradient has such shapes, for which cuBLASLt splits the sum. Whole numbers keep it
// exact, so one missing term shows.
TEST_P(Sizes, MatmulOfLongOddSums) {
  const char* asked = std::getenv("HALFTAPE_LONG_SUMS");
  const int count = asked != nullptr ? std::stoi(asked) : 2;
  const auto below = [](std::int64_t limit) {
    return (rand({}) * limit).to(DType::i64).item<std::int64_t>();
  };
  for (int turn = 0; turn < count; ++turn) {
    const std::int64_t rows = 8 + 8 * below(std::min(turn + 1, 8));
    const std::int64_t columns = 8 + 8 * below(std::min(turn + 1, 8));
    const std::int64_t depth =
        64 * (32 + below(std::min(32 * turn + 1, 1024))) + 8 + 8 * below(7) + turn % 4 / 3;
    const Tensor a = (rand({rows, depth}) < 0.9).to(DType::f32);
    const Tensor b = (rand({columns, depth}) < 0.9).to(DType::f32);
    const Tensor expected = linear(a, b);
    const Autocast autocast(turn % 2 == 0 ? DType::f16 : DType::bf16);
    const Tensor sums = add_linear(zeros({rows, columns}, on()), a.to(device()), b.to(device()));
    ASSERT_TRUE(same_bits({sums}, {expected})) << Shape{rows, depth, columns};
  }
}

TEST_P(Sizes, AddLinear) {
  const Formula fused = [](const Tensors& x) { return add_linear(transpose(x[0], 0, 1), x[1], x[2], x[3]); };
  const Formula dense = [](const Tensors& x) { return add_linear(x[0], x[1], x[2], x[3]); };
  const Formula plain = [](const Tensors& x) { return x[0] + matmul(x[1], transpose(x[2], 0, 1)) + x[3]; };
  const Formula turned = [&](const Tensors& x) { return plain({transpose(x[0], 0, 1), x[1], x[2], x[3]}); };
  for (const DType dtype : real_types) {
    expect_same(dense, plain, {{37, 24}, {37, 21}, {24, 21}, {24}}, dtype, device());
    expect_same(dense, plain, {{24}, {37, 21}, {24, 21}, {24}}, dtype, device());
    expect_same(fused, turned, {{19, 37}, {37, 21}, {19, 21}, {19}}, dtype, device());
  }
}

TEST_P(Sizes, AddLinearDoesNotRoundTheProduct) {
  const Autocast autocast(DType::bf16);
  const Tensor sum = add_linear(full({1, 1}, 0.5, on()), reshape(data({256, 1}), {1, 2}), ones({1, 2}, on()));
  EXPECT_EQ(sum.dtype(), DType::f32);
  EXPECT_THAT(values_of(sum), ElementsAre(257.5));
}

TEST_P(Sizes, AHeadWhoseVocabularyIsNotAligned) {
  const Tensor targets = (rand({11}) * 523).to(DType::i64);
  Tensors exact;
  Tensors inputs;
  for (const Shape& shape : {Shape{11, 16}, {523, 16}, {523}}) {
    const Tensor values = (randn(shape) / 2).to(DType::f16);
    exact.push_back(values.to(DType::f64).set_requires_grad());
    inputs.push_back(values.to(DType::f32).to(device()).set_requires_grad());
  }
  const Tensor expected = cross_entropy(linear(exact[0], exact[1], exact[2]), targets);
  expected.backward();
  const Autocast autocast(DType::f16);
  const Tensor loss =
      linear_cross_entropy(inputs[0], inputs[1], targets.to(device()), {.bias = inputs[2], .chunk_rows = 4});
  loss.backward();
  EXPECT_TRUE(close_to(loss, expected, tolerance_of(DType::f16)));
  for (int i = 0; i < 3; ++i)
    EXPECT_TRUE(close_to(inputs[i].grad(), exact[i].grad(), tolerance_of(DType::f16))) << i;
}

TEST_P(Sizes, MatmulOfMoreMatricesThanOneCallTakes) {
  const Tensor a = randn({65540, 1, 1}, on());
  EXPECT_TRUE(close_to(matmul(a, a), a * a, tolerance_of(DType::f32)));
}

TEST_P(Sizes, LinearWithAnUnalignedBias) {
  const auto bias = [](const Tensors& x) { return slice(x[2], 0, 1, 301); };
  for (const DType dtype : real_types) {
    expect_same([&](const Tensors& x) { return linear(x[0], x[1], bias(x)); },
                [&](const Tensors& x) { return matmul(x[0], transpose(x[1], 0, 1)) + bias(x); },
                {{37, 21}, {300, 21}, {301}}, dtype, device());
  }
}

TEST_P(Sizes, ElementwiseOverStridesAndOffsets) {
  const Formula formula = [](const Tensors& x) {
    return tanh(slice(x[0], 2, 1, 1032)) * transpose(x[1], 0, 1) + x[2];
  };
  for (const DType dtype : real_types)
    expect_same(formula, formula, {{3, 7, 1033}, {1031, 7}, {3, 1, 1}}, dtype, device());
}

TEST_P(Sizes, ReductionsInPieces) {
  for (const Shape& shape : {Shape{1, 70001, 1}, {2, 1001, 131}, {300, 5, 1}}) {
    // Whole numbers make the sums exact in any order.
    const Tensor x = (randn(shape) * 20).to(DType::i64);
    const auto values = x.to_vector<std::int64_t>();
    std::vector<std::int64_t> sums(shape[0] * shape[2]);
    std::vector<std::int64_t> peaks(sums.size(), -1000);
    std::vector<std::int64_t> places(sums.size());
    for (std::int64_t i = 0; i < x.numel(); ++i) {
      const std::int64_t at = i / (shape[1] * shape[2]) * shape[2] + i % shape[2];
      sums[at] += values[i];
      if (values[i] > peaks[at])
        std::tie(peaks[at], places[at]) = std::pair(values[i], i / shape[2] % shape[1]);
    }
    for (const DType dtype : {DType::f32, DType::bf16, DType::i32}) {
      const Tensor y = x.to(dtype).to(device());
      EXPECT_EQ(sum(y, 1, false, is_floating(dtype) ? DType::f32 : DType::i64).to_vector<std::int64_t>(),
                sums);
      EXPECT_EQ(max(y, 1).values.to_vector<std::int64_t>(), peaks);
      EXPECT_EQ(argmax(y, 1).to_vector<std::int64_t>(), places);
    }
  }
}

TEST_P(Sizes, SoftmaxAndCrossEntropy) {
  for (const Shape& shape : {Shape{70, 33}, {3, 9001}}) {
    const Tensor targets = (rand({shape[0]}) * shape[1]).to(DType::i64);
    const Tensor one_hot = unsqueeze(targets, 1) == arange(shape[1]);
    for (const DType dtype : real_types) {
      expect_same([](const Tensors& x) { return softmax(x[0], 1); },
                  [](const Tensors& x) { return plain_softmax(x[0]); }, {shape}, dtype, device());
      expect_same([&](const Tensors& x) { return cross_entropy(x[0], targets.to(device())); },
                  [&](const Tensors& x) { return -mean(sum(log(plain_softmax(x[0])) * one_hot, 1)); },
                  {shape}, dtype, device());
    }
  }
}

TEST_P(Sizes, LayerNorm) {
  const Formula plain = [](const Tensors& x) {
    const Tensor centred = x[0] + x[1] - mean(x[0] + x[1], 1, true);
    return centred / sqrt(mean(centred * centred, 1, true) + 1e-5) * x[2] + x[3] + x[0] + x[1];
  };
  const Formula fused = [](const Tensors& x) {
    const auto [sum, normalized] = add_layer_norm(x[0], x[1], x[2].shape(), x[2], x[3]);
    return normalized + sum;
  };
  for (const Shape& shape : {Shape{531, 12}, {5, 771}, {19, 776}, {3, 4104}}) {
    for (const DType dtype : real_types)
      expect_same(fused, plain, {shape, shape, {shape[1]}, {shape[1]}}, dtype, device());
  }
}

TEST_P(Sizes, RmsNorm) {
  const Formula plain = [](const Tensors& x) {
    const Tensor sum = x[0] + x[1];
    return sum / sqrt(mean(sum * sum, 1, true) + 1e-6) * x[2] + sum;
  };
  const Formula fused = [](const Tensors& x) {
    const auto [sum, normalized] = add_rms_norm(x[0], x[1], x[2].shape(), x[2]);
    return normalized + sum;
  };
  for (const Shape& shape : {Shape{37, 12}, {5, 131}, {19, 264}, {0, 8}}) {
    for (const DType dtype : {DType::f32, DType::bf16})
      expect_same(fused, plain, {shape, shape, {shape[1]}}, dtype, device());
  }
}

TEST_P(Sizes, SwigluOverTheHalvesOfOneProjection) {
  const auto half = [](const Tensor& x, int which) {
    return slice(x, 1, which * x.size(1) / 2, (which + 1) * x.size(1) / 2);
  };
  for (const Shape& shape : {Shape{3, 2 * 1031}, {5, 32}, {0, 4}}) {
    for (const DType dtype : {DType::f32, DType::f16}) {
      expect_same([&](const Tensors& x) { return swiglu(half(x[0], 0), half(x[0], 1)); },
                  [&](const Tensors& x) { return silu(half(x[0], 0)) * half(x[0], 1); }, {shape}, dtype,
                  device());
    }
  }
}

TEST_P(Sizes, RotaryEmbeddingInEveryLayout) {
  const auto laid_out = [](const Tensor& x, int layout) {
    if (layout < 2) return transpose(transpose(x, 1, 2 + layout).contiguous(), 1, 2 + layout);
    return layout == 2
               ? x
               : slice(cat({slice(x, 3, 0, 1), x}, 3), 3, 1, x.size(3) + 1);  // Odd address and pitch.
  };
  int turn = 0;
  for (const Shape& shape :
       {Shape{2, 5, 9, 64}, {1, 3, 2, 150}, {3, 177, 1, 2}, {1, 2, 3, 128}, {2, 0, 3, 4}}) {
    const std::int64_t pairs = shape[3] / 2;
    const Tensor positions = (rand({shape[0], shape[1]}) * 131072).to(DType::i32);
    const Tensor frequencies =
        ((rand({pairs}) * 128).to(DType::i32) + 1) / 1024;  // Few bits, so exact angles.
    std::vector<double> cosines =
        (reshape(positions, {shape[0], shape[1], 1, 1}) * frequencies).to_vector<double>();
    std::vector<double> sines = cosines;
    for (double& angle : cosines) angle = std::cos(angle);
    for (double& angle : sines) angle = std::sin(angle);
    const Formula plain = [&](const Tensors& x) {
      const Tensor cos = from_vector(cosines, {shape[0], shape[1], 1, pairs});
      const Tensor sin = from_vector(sines, cos.shape());
      const Tensor low = slice(x[0], 3, 0, pairs);
      const Tensor high = slice(x[0], 3, pairs, 2 * pairs);
      return cat({low * cos - high * sin, high * cos + low * sin}, 3) * 0.75;
    };
    const Formula fused = [&](const Tensors& x) {
      const int layout = turn++ % 4;
      return laid_out(
          rotary_embedding(laid_out(x[0], layout), positions.to(device()), frequencies.to(device()), 0.75),
          layout);
    };
    for (const DType dtype : real_types) expect_same(fused, plain, {shape}, dtype, device());
  }
}

TEST_P(Sizes, LayerNormAddsToTheGradientOfItsStream) {
  const Formula block = [](const Tensors& x) {
    const Tensor stream = x[0] + x[1];
    const Tensor normalized = layer_norm(stream, x[2].shape(), x[2]);
    return stream * 3 + normalized;
  };
  for (const Shape& shape : {Shape{21, 40}, {5, 33}}) {
    const Tensors values{randn(shape), randn(shape, {DType::bf16}), randn({shape[1]})};
    Tensors exact;
    Tensors inputs;
    for (const Tensor& value : values) {
      exact.push_back(value.to(DType::f64).set_requires_grad());
      inputs.push_back(value.clone().to(device()).set_requires_grad());
    }
    const Tensor seed = randn(shape);
    block(inputs).backward(seed.to(device()));
    // By hand, so that the two gradients of the stream are never fused.
    const Tensor stream = (exact[0] + exact[1]).detach().set_requires_grad();
    layer_norm(stream, {shape[1]}, exact[2]).backward(seed);
    EXPECT_TRUE(close_to(inputs[0].grad(), stream.grad() + seed * 3, tolerance_of(DType::f32)));
    EXPECT_TRUE(same_bits({inputs[1].grad()}, {inputs[0].grad().to(DType::bf16)}));
    EXPECT_TRUE(close_to(inputs[2].grad(), exact[2].grad(), tolerance_of(DType::f32)));
  }
}

TEST_P(Sizes, EmbeddingWithRepeats) {
  const Tensor ids = (pow(rand({301}), 7) * 600).to(DType::i64);
  const Tensor one_hot = (unsqueeze(ids, 1) == arange(600)).to(DType::f64);
  for (const DType dtype : real_types) {
    expect_same([&](const Tensors& x) { return embedding(ids.to(DType::i32).to(device()), x[0]); },
                [&](const Tensors& x) { return matmul(one_hot, x[0]); }, {{600, 131}}, dtype, device());
  }
}

TEST_P(Sizes, Attention) {
  // Heads, queries, keys, key size, value size.
  int turn = 0;
  for (const Shape& size : {Shape{2, 53, 53, 17, 17},
                            {1, 19, 70, 64, 40},
                            {1, 70, 19, 8, 100},
                            {1, 5, 290, 1, 1},
                            {34, 17, 3, 4, 4}}) {
    const std::vector<Shape> shapes{
        {size[0], size[1], size[3]}, {size[0], size[2], size[3]}, {size[0], size[2], size[4]}};
    const Tensor past = unsqueeze(arange(size[1]), 1) >= arange(size[2]);
    const Tensor scattered = maximum(rand({size[0], size[1], size[2]}) < 0.7, arange(size[2]) == 0);
    for (const bool causal : {false, true}) {
      const AttentionOptions options{.attn_mask = causal ? Tensor() : scattered.to(device()),
                                     .is_causal = causal};
      expect_same([&](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], options); },
                  [&](const Tensors& x) { return plain_attention(x, causal ? past : scattered); }, shapes,
                  real_types[turn++ % 3], device());
    }
  }
}

TEST_P(Sizes, AttentionInTheSizesOfTensorCores) {
  // Heads, queries, keys, size.
  int turn = 0;
  for (const Shape& size : {Shape{2, 1, 1, 64},
                            {1, 197, 197, 64},
                            {1, 37, 150, 64},
                            {2, 131, 45, 32},
                            {1, 128, 128, 32},
                            {1, 71, 99, 128},
                            {2, 35, 70, 8},
                            {1, 70, 37, 40},
                            {2, 19, 45, 80},
                            {2, 9, 13, 100},
                            {67, 3, 5, 32}}) {
    const std::vector<Shape> shapes{
        {size[0], size[1], size[3]}, {size[0], size[2], size[3]}, {size[0], size[2], size[3]}};
    const Tensor past = unsqueeze(arange(size[1]), 1) >= arange(size[2]);
    const Tensor scattered = maximum(rand({size[0], size[1], size[2]}) < 0.7, arange(size[2]) == 0);
    const std::array<std::pair<AttentionOptions, Tensor>, 4> cases{
        {{{}, full({}, true)},
         {{.is_causal = true}, past},
         {{.attn_mask = scattered.to(device())}, scattered},
         {{.attn_mask = where(scattered, 0.0, -inf).to(device()), .is_causal = true}, scattered & past}}};
    for (const auto& entry : cases) {
      // With one key the scores' gradient is 0, beside which any rounding is large.
      const auto with_inputs = [&](const Tensor& out, const Tensors& x) {
        return size[2] > 1 ? out : out + x[0] + x[1];
      };
      expect_same(
          [&](const Tensors& x) {
            return with_inputs(scaled_dot_product_attention(x[0], x[1], x[2], entry.first), x);
          },
          [&](const Tensors& x) { return with_inputs(plain_attention(x, entry.second), x); }, shapes,
          turn++ % 2 == 0 ? DType::f16 : DType::bf16, device());
    }
    ++turn;
  }
}

TEST_P(Sizes, SelfAttentionWithHeadsThatArePaddedForTensorCores) {
  const auto attend = [](const Tensors& x) {
    nn::MultiheadAttention attention(72, 2);
    set_waves(attention);
    attention.to(DType::f16).to(x[0].dtype()).to(x[0].device());
    return x[0] + attention(x[0], {.is_causal = true}) / 16;
  };
  expect_same(attend, attend, {{2, 7, 72}}, DType::f16, device());
}

TEST_P(Sizes, AttentionOnTensorCoresOverOddViewsAndWithDropout) {
  const Formula formula = [](const Tensors& x) {
    const std::int64_t size = x[1].size(-1);
    return scaled_dot_product_attention(slice(x[0], 2, 1, size + 1), x[1], transpose(x[2], 1, 2),
                                        {.dropout_p = 0.3, .is_causal = size != 32, .scale = -0.1});
  };
  for (const std::int64_t size : {32, 64, 128}) {
    expect_same(formula, formula, {{2, 75, size + 3}, {1, 70, size}, {2, size, 70}},
                size == 64 ? DType::bf16 : DType::f16, device());
  }
}

TEST_P(Sizes, AttentionOfADecoder) {
  struct Case {
    Shape query;
    std::int64_t key_heads;
    AttentionOptions options;
  };
  const auto documents = [](std::initializer_list<std::int64_t> lengths, std::int64_t batch) {
    Tensors positions;
    for (const std::int64_t length : lengths) positions.push_back(arange(length));
    return reshape(cat(positions), {batch, -1}).to(DType::i32).to(device());
  };
  const auto scattered = [](const Shape& shape) { return (rand(shape) < 0.7).to(device()); };
  // A few queries see far back, most see little, and some see nothing.
  const Tensor wild = (pow(rand({1, 150}), 60) * 2e9 - 2 + rand({1, 150}) * 9).to(DType::i32);
  const Tensor extremes = from_vector(std::vector{INT32_MIN, INT32_MAX, -1, 0, INT32_MIN}, {1, 5});
  // In half precision, sizes that are multiples of 8 take the tensor cores.
  const std::vector<Case> cases{
      {{2, 19, 6, 32}, 2, {}},
      {{1, 203, 2, 32}, 1, {.window = 37}},
      {{2, 141, 2, 32}, 1, {.document_positions = documents({70, 1, 58, 12, 3, 138}, 2)}},
      {{1, 70, 2, 128},
       1,
       {.window = 40, .document_positions = documents({33, 37}, 1) + 5, .query_offset = 45}},
      {{1, 37, 2, 64},
       1,
       {.attn_mask = scattered({2, 37, 176}), .dropout_p = 0.3, .window = 30, .query_offset = 139}},
      {{1, 150, 1, 32}, 1, {.document_positions = wild.to(device())}},
      {{1, 5, 1, 64}, 1, {.document_positions = extremes.to(device())}},
      {{2, 1, 6, 64}, 2, {.query_offset = 70}},
      {{1, 1, 4, 32}, 2, {.attn_mask = scattered({4, 1, 300}), .window = 41, .query_offset = 299}},
      {{1, 21, 6, 32},
       2,
       {.attn_mask = scattered({6, 21, 261}),
        .dropout_p = 0.3,
        .document_positions = documents({21}, 1) + 200,
        .query_offset = 240}},
      {{1, 53, 3, 5}, 1, {.window = 2}}};
  int turn = 0;
  for (auto [query, key_heads, options] : cases) {
    options.is_causal = options.enable_gqa = true;
    const Shape cache{query[0], options.query_offset + query[1] + 1, key_heads, query[3]};
    for (const DType dtype : {DType::f32, turn++ % 2 == 0 ? DType::bf16 : DType::f16}) {
      expect_same(decoder_attention(options), masked_decoder_attention(options), {query, cache, cache}, dtype,
                  device());
    }
  }
}

TEST_P(Sizes, AttentionWithTheLargestHeads) {
  const bool small_shared_memory = device_properties(device()).compute_capability == 75;
  const Shape shape{5, small_shared_memory ? 128 : 256};
  expect_same([](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2]); },
              [](const Tensors& x) { return plain_attention(x, full({}, true)); }, {shape, shape, shape},
              DType::f32, device());
  if (device().is_cpu()) return;
  const Tensor wide = zeros({2, 257}, on());
  EXPECT_ERROR(scaled_dot_product_attention(wide, wide, wide), "head size is at most");
}

// An emulated GPU starts 64 blocks. Here some take a second task while their other warps are still on the
// first.
TEST_P(Sizes, BlocksOfSeveralWarpsReuseTheirSharedMemory) {
  const auto expect_as_on_the_cpu = [](const Formula& formula, const std::vector<Shape>& shapes,
                                       DType dtype) {
    expect_same(formula, formula, shapes, dtype, device());
  };
  const Tensor targets = (rand({75}) * 647).to(DType::i64);
  expect_as_on_the_cpu([](const Tensors& x) { return sum(x[0], 1); }, {{75, 520}}, DType::f32);
  expect_as_on_the_cpu([](const Tensors& x) { return sum(x[0], 1); }, {{75, 9, 3}}, DType::f32);
  expect_as_on_the_cpu([](const Tensors& x) { return layer_norm(x[0], x[1].shape(), x[1], x[2]); },
                       {{65, 1160}, {1160}, {1160}}, DType::f32);
  expect_as_on_the_cpu(
      [&](const Tensors& x) { return linear_cross_entropy(x[0], x[1], targets.to(x[0].device())); },
      {{75, 3}, {647, 3}}, DType::f32);
  expect_as_on_the_cpu([](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2]); },
                       {{69, 17, 32}, {69, 5, 32}, {69, 5, 32}}, DType::f16);
}

TEST_P(Sizes, DropoutDrawsTheSameMaskOnEveryBackEnd) {
  const Formula elementwise = [](const Tensors& x) { return dropout(x[0], 0.3); };
  const Formula attention = [](const Tensors& x) {
    return scaled_dot_product_attention(x[0], x[1], x[2], {.dropout_p = 0.3, .is_causal = true});
  };
  for (const DType dtype : real_types) {
    expect_same(elementwise, elementwise, {{4099}}, dtype, device());
    expect_same(attention, attention, {{2, 51, 8}, {2, 51, 8}, {2, 51, 8}}, dtype, device());
  }
}

}  // namespace
}  // namespace halftape
