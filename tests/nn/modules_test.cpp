#include <cmath>

#include "support/reference.h"
#include "support/tensors.h"

namespace halftape {
namespace {

void expect_match(const std::string& name, nn::Module& module, Device device,
                  const std::function<Tensor(const Tensor&)>& run) {
  SCOPED_TRACE(name);
  constexpr double tolerance = 1e-4;  // Many FP32 ops deep.
  const Reference reference(name);
  set_waves(module.to(device));
  const Tensor x = reference.tensors("inputs")[0].to(DType::f32).to(device).set_requires_grad();
  const Tensor y = run(x);
  EXPECT_TRUE(close_to(y, reference.tensor("output"), tolerance));
  y.backward(reference.tensor("seed").to(DType::f32).to(device));
  EXPECT_TRUE(close_to(x.grad(), reference.tensors("grads")[0], tolerance));
  const auto expected = reference.named_tensors("parameters");
  EXPECT_EQ(module.parameters().size(), expected.size());
  for (const auto& [key, parameter] : module.named_parameters())
    EXPECT_TRUE(close_to(parameter.grad(), expected.at(key), tolerance)) << key;
}

std::vector<std::string> names_of(const nn::NamedTensors& tensors) {
  std::vector<std::string> names;
  for (const auto& entry : tensors) names.push_back(entry.first);
  return names;
}

struct TiedModel : nn::Module {
  Tensor forward(const Tensor& ids) override { return (*head)((*table)(ids)); }
  using Module::register_buffer;

  std::shared_ptr<nn::Embedding> table = register_module("table", nn::Embedding(3, 2));
  std::shared_ptr<nn::Linear> head = register_module("head", nn::Linear(table->weight(), zeros({3})));
  Tensor count = register_buffer("count", zeros({}, {DType::i64}));
};

HT_DEVICE_SUITE(Modules);

TEST_P(Modules, TheDecoderLayerMatchesPyTorch) {
  const Tensor padding = from_vector({false, false, true, false, false, false}, {2, 3}, {.device = device()});
  for (const bool norm_first : {false, true}) {
    for (const nn::SaveOption& option : {nn::SaveOption{}, nn::SaveOption{.checkpoint = true},
                                         nn::SaveOption{.parts = {"cross_attention", "mlp"}}}) {
      nn::TransformerDecoderLayer layer(4, 2, {.dim_feedforward = 6, .dropout = 0, .norm_first = norm_first});
      layer.set_save_option(option);
      expect_match(
          norm_first ? "decoder_pre_norm" : "decoder_post_norm", layer, device(), [&](const Tensor& x) {
            return layer(slice(x, 1, 0, 2), x * x, {.is_causal = true}, {.key_padding_mask = padding});
          });
    }
  }
}

TEST(DecoderLayers, RefuseAMemoryOfAnotherBatch) {
  nn::TransformerDecoderLayer layer(4, 2);
  EXPECT_ERROR(layer(zeros({1, 3, 4}), zeros({3, 5, 4})), "for the batch of 1 queries, got [3, 5, 4]");
}

TEST(ModuleLists, NameAndKeepTheTypeOfTheirModules) {
  nn::ModuleListOf<nn::Linear> list{nn::Linear(2, 3),
                                    std::make_shared<nn::Linear>(3, 4, nn::LinearOptions{false})};
  EXPECT_THAT(names_of(list.named_parameters()), ElementsAre("0.weight", "0.bias", "1.weight"));
  EXPECT_EQ(list[1].weight().shape(), (Shape{4, 3}));
  Tensor x = zeros({2});
  for (const auto& layer : list) x = (*layer)(x);
  EXPECT_EQ(x.shape(), Shape{4});
  EXPECT_ERROR(list[2], "index 2 is out of range for 2 modules");

  nn::ModuleList mixed{nn::ReLU()};
  mixed.push_back(std::move(list));
  EXPECT_EQ(mixed.named_parameters()[0].first, "1.0.weight");
}

TEST(Freezing, GoesByTheNameOfAParameterOrOfAModule) {
  nn::Sequential model;
  for (int i = 0; i < 11; ++i) model.push_back(nn::Linear(1, 1));
  const auto trained = [&] {
    nn::NamedTensors named = model.named_parameters();
    std::erase_if(named, [](const auto& entry) { return !entry.second.requires_grad(); });
    return names_of(named);
  };
  model(zeros({1})).backward();
  model.freeze().unfreeze("1");
  EXPECT_THAT(trained(), ElementsAre("1.weight", "1.bias"));
  EXPECT_FALSE(model.parameters()[0].grad().defined());
  model.unfreeze("[8-9]").freeze("*.bias");
  EXPECT_THAT(trained(), ElementsAre("1.weight", "8.weight", "9.weight"));
  EXPECT_ERROR(model.freeze("head"), "freeze: 'head' names no parameter; the module has 0.weight, 0.bias");

  TiedModel tied;
  tied.freeze("head");
  EXPECT_FALSE(tied.table->weight().requires_grad());
}

TEST_P(Modules, TransformerPartsMatchPyTorch) {
  const Tensor padding = from_vector({false, false, true, false, false, false}, {2, 3}, {.device = device()});
  const Tensor future = unsqueeze(arange(3, on()), 1) < arange(3, on());
  nn::TransformerEncoderLayer post(4, 2, {.dim_feedforward = 6, .dropout = 0});
  expect_match("encoder_post_norm", post, device(), [&](const Tensor& x) {
    return post(x, {future, padding});
  });
  nn::TransformerEncoderLayer pre(4, 2,
                                  {.dim_feedforward = 6,
                                   .activation = nn::Activation::gelu,
                                   .norm_first = true,
                                   .bias = false,
                                   .is_causal = true});
  expect_match("encoder_pre_norm", pre.eval(), device(), std::ref(pre));
  nn::MultiheadAttention cross(4, 2);
  expect_match("cross_attention", cross, device(), [&](const Tensor& x) {
    return cross(slice(x, 1, 0, 2), x, x * x, {.key_padding_mask = padding});
  });
}

TEST_P(Modules, TiedWeightsAreListedOnceAndStayTied) {
  TiedModel model;
  EXPECT_THAT(names_of(model.named_parameters()), ElementsAre("table.weight", "head.bias"));
  EXPECT_THAT(names_of(model.named_buffers()), ElementsAre("count"));
  const Tensor untied = model.table->weight().detach().clone().set_requires_grad();
  sum(linear(embedding(from_vector({2}, {1}), untied), untied)).backward();

  model.to(device());
  EXPECT_TRUE(model.head->weight().is_same(model.table->weight()));
  EXPECT_EQ(model.count.device(), device());
  sum(model(indices({2}))).backward();
  EXPECT_TRUE(close_to(model.table->weight().grad(), untied.grad(), tolerance_of(DType::f32)));

  const Tensor stale = sum(model(indices({2})));
  model.to(DType::bf16);
  EXPECT_ERROR(stale.backward(), "moved a parameter");
  EXPECT_EQ(model.head->weight().grad().dtype(), DType::bf16);
  EXPECT_EQ(model.count.dtype(), DType::i64);
  EXPECT_ERROR(model.register_buffer("head", ones({})), "already registered");
}

TEST_P(Modules, ModesReachEveryChild) {
  const auto shared = std::make_shared<nn::Dropout>(1.0);
  nn::Sequential model{[](const Tensor& x) { return x + 1; }, nn::Sequential(shared, nn::ReLU()),
                       nn::LayerNorm(2)};
  model.to(device());
  EXPECT_THAT(names_of(model.named_parameters()), ElementsAre("2.weight", "2.bias"));
  EXPECT_THAT(values_of(model(data({1, 3}))), Each(0));
  model.eval();
  EXPECT_FALSE(shared->is_training());
  EXPECT_THAT(values_of(model(data({1, 3}))), ElementsAre(FloatNear(-1, 1e-4f), FloatNear(1, 1e-4f)));
}

TEST_P(Modules, MixedPrecisionYieldsToAnOpenScope) {
  nn::Sequential model(nn::Linear(2, 2));
  model.to(device());
  const LossScaler given({.init_scale = 8});
  EXPECT_TRUE(enable_mixed_precision(model, given).is_same(given));
  EXPECT_EQ(enable_mixed_precision(model).get_scale(), 65536);
  EXPECT_EQ(model(data({1, 2})).dtype(), default_dtype(true, device()));
  EXPECT_EQ(checkpoint_sequential(model, 1, data({1, 2})).dtype(), default_dtype(true, device()));
  const Autocast off({.enabled = false});
  EXPECT_EQ(model(data({1, 2})).dtype(), DType::f32);
}

TEST(Layers, StartWithPyTorchsDistributions) {
  manual_seed(1);
  const auto spread = [](const Tensor& x) { return sqrt(mean(x * x)).item<float>(); };
  EXPECT_NEAR(spread(nn::Linear(100, 200).weight()), 0.1 / std::sqrt(3), 1e-3);
  EXPECT_NEAR(spread(nn::Embedding(100, 200).weight()), 1, 2e-2);
  EXPECT_NEAR(spread(nn::MultiheadAttention(100, 2).parameters()[0]), std::sqrt(2.0 / 400), 1e-3);
  EXPECT_ERROR(nn::MultiheadAttention(10, 3), "got 10 and 3");
}

}  // namespace
}  // namespace halftape
