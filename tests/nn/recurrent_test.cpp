#include "support/planning.h"
#include "support/reference.h"
#include "support/tensors.h"

namespace halftape {
namespace {

template <class Result>
Tensor all_flattened(Result result) {
  Tensors parts;
  detail::for_each_tensor(result, [&](const Tensor& part) { parts.push_back(flatten(part)); });
  return cat(parts);
}

/// With no `state`, the module starts from its own zeros.
template <class Module>
void expect_recurrent_match(const std::string& name, Module module, Device device, const Shape& input,
                            const std::optional<Shape>& state) {
  constexpr bool has_c = std::is_same_v<Module, nn::LSTM> || std::is_same_v<Module, nn::LSTMCell>;
  const Reference reference(name);
  set_waves(module.to(device));
  for (const DType precision : real_types) {
    SCOPED_TRACE(name + " in " + std::string(to_string(precision)));
    const double tolerance = 4 * tolerance_of(precision);  // Many steps deep.
    Tensors leaves{wave(input, 20)};
    for (int i = 0; state && i < (has_c ? 2 : 1); ++i) leaves.push_back(wave(*state, 21 + i));
    for (Tensor& leaf : leaves) leaf = leaf.to(DType::f32).to(device).set_requires_grad();
    const auto call = [&] {
      if (!state) return all_flattened(module(leaves[0]));
      if constexpr (has_c)
        return all_flattened(module(leaves[0], {leaves[1], leaves[2]}));
      else
        return all_flattened(module(leaves[0], leaves[1]));
    };
    const Tensor output = autocast(call, {.dtype = precision, .enabled = is_half(precision)})();
    EXPECT_TRUE(close_to(output, reference.tensor("output"), tolerance));
    module.zero_grad();
    output.backward(wave(output.shape(), 30).to(output.dtype()).to(device));
    for (std::size_t i = 0; i < leaves.size(); ++i)
      EXPECT_TRUE(close_to(leaves[i].grad(), reference.tensors("grads")[i], tolerance)) << "input " << i;
    const auto expected = reference.named_tensors("parameters");
    EXPECT_EQ(module.parameters().size(), expected.size());
    for (const auto& [key, parameter] : module.named_parameters())
      EXPECT_TRUE(close_to(parameter.grad(), expected.at(key), tolerance)) << key;
  }
}

template <class Layers, class Cell>
void expect_family_match(const std::string& name, Device device) {
  expect_recurrent_match(name, Layers(2, 3, {.num_layers = 2}), device, {19, 2, 2}, Shape{2, 2, 3});
  expect_recurrent_match(name + "_bidirectional",
                         Layers(2, 2, {.num_layers = 2, .batch_first = true, .bidirectional = true}), device,
                         {2, 18, 2}, Shape{4, 2, 2});
  expect_recurrent_match(name + "_unbatched", Layers(2, 3, {.bias = false}), device, {3, 2}, {});
  expect_recurrent_match(name + "_cell", Cell(2, 3), device, {2, 2}, Shape{2, 3});
}

HT_DEVICE_SUITE(Recurrence);

TEST_P(Recurrence, LstmMatchesPyTorch) { expect_family_match<nn::LSTM, nn::LSTMCell>("lstm", device()); }
TEST_P(Recurrence, GruMatchesPyTorch) { expect_family_match<nn::GRU, nn::GRUCell>("gru", device()); }

TEST_P(Recurrence, AWideCellMatchesItsFormula) {
  nn::LSTMCell cell(3, 261);
  cell.to(device());
  const Tensor x = randn({3, 3}, on());
  const Tensor h = randn({3, 261}, trainable());
  const Tensor c = randn({3, 261}, trainable());
  const nn::CellWeights& w = cell.cells()[0];
  const Tensors gates = chunk(linear(x, w.weight_ih, w.bias_ih) + linear(h, w.weight_hh, w.bias_hh), 4, 1);
  const Tensor expected =
      sigmoid(gates[3]) * tanh(sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]));
  const Tensor actual = cell(x, {h, c}).first;
  EXPECT_TRUE(close_to(actual, expected, tolerance_of(DType::f32)));
  EXPECT_TRUE(close_to(cat(grad({sum(actual)}, {h, c})), cat(grad({sum(expected)}, {h, c})),
                       tolerance_of(DType::f32)));
}

template <class Layers>
void expect_same_bits_in_less_memory(const nn::RecurrentOptions& options, double share) {
  const Device cpu = Device::cpu();
  const FreshPlan fresh(cpu);
  Layers model(4, 16, options);
  const auto backward = [&] { sum(tanh(model(randn({200, 16, 4})).first)).backward(); };
  const Step step = [&] {
    backward();
    model.zero_grad();
  };
  const auto gradients = [&] {
    manual_seed(1);
    reset_peak_memory(cpu);
    backward();
    std::vector<Floats> values;
    for (const Tensor& parameter : model.parameters()) values.push_back(values_of(parameter.grad()));
    model.zero_grad();
    return values;
  };
  const std::vector<Floats> expected = gradients();
  const std::size_t unplanned = memory_stats(cpu).peak_bytes;
  empty_cache(cpu);
  const Plan plan = least_plan(Planner(model, step));
  EXPECT_LT(plan.peak_bytes, share * unplanned) << plan;
  apply_plan(model, plan);
  EXPECT_TRUE(gradients() == expected);
  EXPECT_EQ(memory_stats(cpu).peak_bytes, plan.peak_bytes);
}

TEST(RecurrentModules, GiveTheSameBitsAtTheirLeastBudget) {
  expect_same_bits_in_less_memory<nn::LSTM>({.num_layers = 3, .dropout = 0.25}, 0.35);
  expect_same_bits_in_less_memory<nn::GRU>({.num_layers = 2, .dropout = 0.25, .bidirectional = true}, 0.5);
}

TEST(RecurrentModules, DropOutOnlyBetweenLayersInTraining) {
  const Tensor x = randn({3, 2, 2});
  nn::GRU one(2, 8, {.dropout = 0.5});
  EXPECT_TRUE(same_bits({one(x).first}, {one(x).first}));
  nn::GRU two(2, 8, {.num_layers = 2, .dropout = 0.5});
  EXPECT_FALSE(same_bits({two(x).first}, {two(x).first}));
  two.eval();
  EXPECT_TRUE(same_bits({two(x).first}, {two.forward(x)}));
}

TEST(RecurrentModules, CheckTheirShapes) {
  nn::LSTM lstm(2, 3);
  EXPECT_EQ(lstm(zeros({4, 0, 2})).first.shape(), (Shape{4, 0, 3}));
  EXPECT_ERROR(lstm(zeros({4, 1, 5})), "LSTM: expected [length, batch, 2]");
  EXPECT_ERROR(lstm(zeros({0, 1, 2})), "a length of at least 1");
  EXPECT_ERROR(lstm(zeros({4, 1, 2}), {zeros({1, 3}), {}}),
               "expected a floating state [1, 1, 3], got f32 [1, 3]");
  EXPECT_ERROR(nn::GRU(2, 0), "GRU: expected a positive");
}

}  // namespace
}  // namespace halftape
