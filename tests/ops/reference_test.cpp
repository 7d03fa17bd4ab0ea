#include "support/reference.h"

#include "ops/op_cases.h"

// Every op, in every type, on every back end, against PyTorch and against finite differences.

namespace halftape {
namespace {

Tensor head_loss(const Tensors& x, Reduction reduction) {
  return linear_cross_entropy(x[0], x[1], x[3], {.bias = x[2], .reduction = reduction, .chunk_rows = 4});
}

Tensor both_outputs(const AddLayerNormResult& result) { return cat({result.sum, result.normalized}); }

/// In FP32 these frequencies give exact angles.
Tensor rotated(const Tensors& x, double scale) {
  return rotary_embedding(x[0], x[1], from_vector(Floats{1, 0.25, 0.03125}, {3}).to(x[0].device()), scale);
}

std::vector<OpCase> basic_cases() {
  return {
      {"add", OP(x[0] + x[1])},
      {"sub", OP(x[0] - x[1])},
      {"mul", OP(x[0] * x[1])},
      {"div", OP(x[0] / x[1])},
      {"maximum", OP(maximum(x[0], x[1]))},
      {"minimum", OP(minimum(x[0], x[1]))},
      {"pow", OP(pow(x[0], x[1]))},
      {"scalars", OP((2 - x[0]) * 3 + 1 / x[0] - x[0] / 4)},
      {"pow_scalars", OP(pow(x[0], 2) + pow(x[0], 3) + pow(2, x[0]))},
      {"kinks", OP(relu(x[0]) + abs(x[0]) + maximum(x[0], -x[0]) + pow(x[0], 0)), false},
      {"where", OP(where(x[0], x[1], x[2]))},
      {"eq", OP(x[0] == x[1])},
      {"ne", OP(x[0] != x[1])},
      {"lt", OP(x[0] < x[1])},
      {"le", OP(x[0] <= x[1])},
      {"gt", OP(x[0] > x[1])},
      {"ge", OP(x[0] >= x[1])},
      {"neg", OP(-x[0])},
      {"abs", OP(abs(x[0]))},
      {"sign", OP(sign(x[0]) * x[0] + sign(x[0]))},
      {"exp", OP(exp(x[0]))},
      {"log", OP(log(x[0]))},
      {"sqrt", OP(sqrt(x[0]))},
      {"tanh", OP(tanh(x[0]))},
      {"sigmoid", OP(sigmoid(x[0]))},
      {"relu", OP(relu(x[0]))},
      {"silu", OP(silu(x[0]))},
      {"gelu", OP(gelu(x[0]))},
      {"gelu_tanh", OP(gelu(x[0], GeluApproximation::tanh))},
      {"sum", OP(sum(x[0]))},
      {"sum_dims", OP(sum(x[0], {0, -1}, true))},
      {"mean", OP(mean(x[0]))},
      {"mean_dim", OP(mean(x[0], 1))},
      {"max", OP(max(x[0]))},
      {"max_ties", OP(max(x[0])), false},
      {"max_dim", OP(max(x[0], 1).values)},
      {"max_dim_ties", OP(max(x[0], -1, true).values), false},
      {"argmax", OP(argmax(x[0]))},
      {"argmax_dim", OP(argmax(x[0], 0))},
      {"reshape", OP(reshape(transpose(x[0], 0, 2), {-1, 4}))},
      {"permute", OP(permute(x[0], {2, 0, 1}))},
      {"slice", OP(slice(x[0], 1, 1, -1, 2))},
      {"expand", OP(squeeze(expand(unsqueeze(x[0], 1), {2, -1, 2, -1}), -1))},
      {"cat", OP(cat({x[0], x[1], x[0]}, -1))},
      {"matmul", OP(matmul(x[0], x[1]))},
      {"matmul_transposed", OP(matmul(transpose(x[0], 0, 1), transpose(x[1], 0, 1)))},
      {"matmul_batched", OP(matmul(x[0], x[1]))},
      {"matmul_shared", OP(matmul(x[0], x[1]))},
      {"matmul_vectors",
       OP(matmul(matmul(x[0], x[1]), matmul(x[0], x[1])) + matmul(transpose(x[1], 0, 1), x[0]))},
      {"linear", OP(linear(x[0], x[1], x[2]))},
      {"linear_vector", OP(linear(x[0], x[1]))},
      {"embedding", OP(embedding(x[0], x[1]))},
      {"layer_norm", OP(layer_norm(x[0], {5}, x[1], x[2]))},
      {"layer_norm_plain", OP(layer_norm(x[0], {2, 3}, {}, {}, {.eps = 0.5}))},
      {"add_layer_norm", OP(both_outputs(add_layer_norm(x[0], x[1], {5}, x[2], x[3])))},
      {"softmax", OP(softmax(x[0], -1))},
      {"softmax_dim", OP(softmax(x[0], 0))},
      {"log_softmax", OP(log_softmax(x[0], 1))},
      {"mse_loss", OP(mse_loss(x[0], x[1]))},
      {"cross_entropy_mean", OP(cross_entropy(x[0], x[1]))},
      {"cross_entropy_sum", OP(cross_entropy(x[0], x[1], {.reduction = Reduction::sum}))},
      {"cross_entropy_none", OP(cross_entropy(x[0], x[1], {.reduction = Reduction::none}))},
      {"linear_cross_entropy_mean", OP(head_loss(x, Reduction::mean))},
      {"linear_cross_entropy_sum", OP(head_loss(x, Reduction::sum))},
      {"linear_cross_entropy_none", OP(head_loss(x, Reduction::none))},
      {"conv2d", OP(conv2d(x[0], x[1], x[2]))},
      {"conv2d_strided", OP(conv2d(x[0], x[1], {}, {.stride = {2, 3}, .padding = {1, 2}}))},
      {"conv2d_by_rows", OP(conv2d(x[0], x[1], x[2], {.stride = 2, .padding = 3, .workspace_bytes = 1}))},
      {"max_pool2d", OP(max_pool2d(x[0], 2))},
      {"max_pool2d_overlapping", OP(max_pool2d(x[0], {3, 2}, {.stride = Size2d{2, 1}, .padding = 1}))},
      {"max_pool2d_ties", OP(max_pool2d(x[0], 2, {.stride = 1})), false},
      {"avg_pool2d", OP(avg_pool2d(x[0], 2))},
      {"avg_pool2d_overlapping", OP(avg_pool2d(x[0], {3, 2}, {.stride = Size2d{2, 1}, .padding = 1}))},
      {"flatten", OP(flatten(transpose(x[0], 1, 2), 1, 2))},
      {"attention", OP(scaled_dot_product_attention(x[0], x[1], x[2]))},
      {"attention_causal",
       OP(scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .scale = 0.75}))},
      {"attention_boolean_mask", OP(scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3]}))},
      {"attention_additive_mask",
       OP(scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3] / 2}))},
      {"rms_norm", OP(rms_norm(x[0], {5}, x[1]))},
      {"rms_norm_plain", OP(rms_norm(x[0], {2, 3}, {}, {.eps = 0.5}))},
      {"add_rms_norm", OP(both_outputs(add_rms_norm(x[0], x[1], {5}, x[2])))},
      {"swiglu", OP(swiglu(x[0], x[1]))},
      {"rotary", OP(rotated(x, 1))},
      {"rotary_scaled", OP(rotated(x, 1.25))},
      {"attention_grouped", OP(scaled_dot_product_attention(x[0], x[1], x[2], {.enable_gqa = true}))},
      {"attention_window", OP(scaled_dot_product_attention(
                               x[0], x[1], x[2], {.is_causal = true, .window = 2, .query_offset = 2}))},
      {"attention_documents",
       OP(scaled_dot_product_attention(x[0], x[1], x[2],
                                       {.is_causal = true, .enable_gqa = true, .document_positions = x[3]}))},
  };
}

std::vector<OpCase> all_cases() {
  std::vector<OpCase> all;
  for (const auto family : {basic_cases, image_cases, index_cases, maths_cases, norm_cases, shape_cases})
    std::ranges::copy(family(), std::back_inserter(all));
  return all;
}

Tensors inputs_of(const Reference& reference, DType dtype, Device device) {
  Tensors inputs = reference.tensors("inputs");
  for (Tensor& x : inputs)
    x = is_floating(x.dtype()) ? x.to(dtype).to(device).set_requires_grad() : x.to(device);
  return inputs;
}

/// Runs a case on inputs of `dtype`, and compares its output and gradients to within the rounding of
/// `coarsest`.
void expect_match(const OpCase& op, DType dtype, DType coarsest, Device device) {
  SCOPED_TRACE(op.name + " in " + std::string(to_string(dtype)));
  const Reference reference(op.name);
  const Tensors inputs = inputs_of(reference, dtype, device);
  const Tensor output = op.run(inputs);
  EXPECT_TRUE(close_to(output, reference.tensor("output"), tolerance_of(coarsest)));
  const Tensors expected = reference.tensors("grads");
  ASSERT_EQ(output.requires_grad(), !expected.empty());
  if (expected.empty()) {
    EXPECT_EQ(output.dtype(), reference.tensor("output").dtype());
    return;
  }
  if (dtype == coarsest) {
    const bool is_loss =
        op.name.find("entropy") != std::string::npos || op.name.find("_loss") != std::string::npos;
    EXPECT_EQ(output.dtype(), is_loss ? promote_types(dtype, DType::f32) : dtype);
  }
  output.backward(reference.tensor("seed").to(output.dtype()).to(device));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    ASSERT_EQ(inputs[i].grad().defined(), expected[i].defined());
    if (!expected[i].defined()) continue;
    EXPECT_EQ(inputs[i].grad().dtype(), dtype);
    EXPECT_TRUE(close_to(inputs[i].grad(), expected[i], tolerance_of(coarsest))) << "gradient " << i;
  }
}

HT_DEVICE_SUITE(Ops);

TEST_P(Ops, MatchPyTorchInEveryType) {
  for (const OpCase& op : all_cases()) {
    for (const DType dtype : real_types) expect_match(op, dtype, dtype, device());
    if (device().is_cpu()) expect_match(op, DType::f64, DType::f64, device());
  }
}

TEST_P(Ops, MatchPyTorchUnderAutocast) {
  for (const DType half : {DType::f16, DType::bf16}) {
    const Autocast scope(half);
    for (const OpCase& op : all_cases()) expect_match(op, DType::f32, half, device());
  }
}

TEST_P(Ops, GiveEachGradientAlone) {
  for (const OpCase& op : all_cases()) {
    const Reference reference(op.name);
    const Tensors expected = reference.tensors("grads");
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (!expected[i].defined()) continue;
      const Tensors inputs = inputs_of(reference, DType::f32, device());
      for (const Tensor& input : inputs) input.set_requires_grad(input.is_same(inputs[i]));
      op.run(inputs).backward(reference.tensor("seed").to(DType::f32).to(device()));
      EXPECT_TRUE(close_to(inputs[i].grad(), expected[i], tolerance_of(DType::f32)))
          << op.name << ", input " << i;
    }
  }
}

TEST_P(Ops, GiveTheSameBitsCheckpointedAndOnARetainedGraph) {
  for (const OpCase& op : all_cases()) {
    const Reference reference(op.name);
    if (!reference.tensor("seed").defined()) continue;
    const Tensor seed = reference.tensor("seed").to(DType::f32).to(device());
    const Autocast scope(DType::f16);
    const Tensors plain = inputs_of(reference, DType::f32, device());
    op.run(plain).backward(seed);
    for (const bool checkpointed : {false, true}) {
      const Tensors inputs = inputs_of(reference, DType::f32, device());
      const Tensor output = checkpointed ? checkpoint(op.run, inputs) : op.run(inputs);
      for (const bool retain : {true, false}) {
        for (const Tensor& input : inputs) input.set_grad({});
        output.backward(seed, {.retain_graph = retain});
        EXPECT_TRUE(same_bits(gradients_of(inputs), gradients_of(plain))) << op.name;
      }
    }
  }
}

Tensor central_differences(const std::function<double()>& objective, const Tensor& x) {
  constexpr double step = 1e-6;
  auto* values = static_cast<double*>(x.data_ptr());
  std::vector<double> slopes;
  for (std::int64_t i = 0; i < x.numel(); ++i) {
    const double centre = values[i];
    values[i] = centre + step;
    const double above = objective();
    values[i] = centre - step;
    slopes.push_back((above - objective()) / (2 * step));
    values[i] = centre;
  }
  return from_vector(slopes, x.shape());
}

void expect_finite_differences(const OpCase& op, const Tensors& inputs) {
  const auto objective = [&] {
    manual_seed(1);
    const Tensor output = op.run(inputs);
    return sum(output * wave(output.shape(), 1));
  };
  objective().backward();
  for (const Tensor& x : inputs) {
    if (!x.requires_grad()) continue;
    EXPECT_TRUE(close_to(x.grad(), central_differences([&] { return objective().item<double>(); }, x), 1e-6))
        << op.name;
  }
}

TEST(Gradients, MatchFiniteDifferences) {
  for (const OpCase& op : all_cases()) {
    const Reference reference(op.name);
    if (op.smooth && reference.tensor("seed").defined())
      expect_finite_differences(op, inputs_of(reference, DType::f64, {}));
  }
}

TEST(Gradients, OfRandomOpsMatchFiniteDifferences) {
  expect_finite_differences({"dropout", OP(dropout(x[0], 0.4))}, {wave({19}, 0).set_requires_grad()});
  expect_finite_differences(
      {"attention", OP(scaled_dot_product_attention(x[0], x[1], x[2], {.dropout_p = 0.4}))},
      inputs_of(Reference("attention"), DType::f64, {}));
}

TEST(Promotion, MatchesPyTorch) {
  std::map<std::string, Tensor> lefts;
  std::vector<TensorOrScalar> rights;
  for (const DType dtype :
       {DType::boolean, DType::u8, DType::i32, DType::i64, DType::f16, DType::bf16, DType::f32, DType::f64}) {
    rights.emplace_back(lefts[std::string(to_string(dtype)) + " vector"] = ones({1}, {dtype}));
    rights.emplace_back(lefts[std::string(to_string(dtype)) + " point"] = ones({}, {dtype}));
  }
  rights.insert(rights.end(), {true, 2, 2.0});
  std::map<std::string, std::string> table;
  for (const auto& [name, left] : lefts) {
    for (const TensorOrScalar& right : rights) {
      table[name].append(table[name].empty() ? "" : " ").append(to_string((left * right).dtype()));
      EXPECT_EQ((left * right).dtype(), (right * left).dtype());
    }
  }
  EXPECT_EQ(table, Reference("promotions").texts("table"));
}

}  // namespace
}  // namespace halftape
