#include <halftape/config/instantiate.h>

#include "support/tensors.h"

namespace halftape::config {
namespace {

struct Leaf {
  int size;
};

struct Parent {
  double lr;
  Value child;
};

class Instantiate : public ::testing::Test {
 protected:
  Instantiate() {
    [[maybe_unused]] static const bool once = [] {
      register_target("test.Leaf", [](Arguments& args) { return Leaf{args.get<int>("size")}; });
      register_target("test.Parent", [](Arguments& args) {
        return Parent{args.get("lr", 0.0), args.get<Value>("child")};
      });
      return true;
    }();
  }
};

TEST_F(Instantiate, AnOverrideLastsForOneCall) {
  Config config = Config::parse(R"(
other: {_target_: test.Leaf, size: '${parent.lr}'}
parent: {_target_: test.Parent, _convert_: all, lr: 1, child: '${other}'}
)");
  config.set_struct(true);
  const std::string before = config.to_yaml();
  const auto overridden = instantiate<Parent>(config["parent"], {{"lr", 2}});
  EXPECT_EQ(overridden.lr, 2);
  EXPECT_EQ(overridden.child.as<Leaf>().size, 2);
  const auto plain = instantiate<Parent>(config["parent"]);
  EXPECT_EQ(plain.lr, 1);
  EXPECT_EQ(plain.child.as<Leaf>().size, 1);
  EXPECT_EQ(instantiate<Parent>(config["parent"], {{"child", Leaf{9}}}).child.as<Leaf>().size, 9);
  EXPECT_EQ(instantiate<Parent>(config["parent"], {{"child.size", 7}}).child.as<Leaf>().size, 7);
  EXPECT_EQ(
      instantiate<Parent>(config["parent"], {{"child", Config::parse("{size: 5}")}}).child.as<Leaf>().size,
      5);
  EXPECT_EQ(
      instantiate<Parent>(config["parent"], {{"child", std::vector{3, 4}}}).child.config().get<int>("1"), 4);
  EXPECT_EQ(instantiate<Parent>(config["parent"], {{"child", &before}}).child.as<const std::string*>(),
            &before);
  EXPECT_ERROR(instantiate(config, {{"parent.child", Leaf{9}}}), "must be an argument of this _target_");
  EXPECT_EQ(config.to_yaml(), before);
}

TEST_F(Instantiate, TargetsAreBuiltAtEveryDepthOnlyWhenRecursive) {
  const Config config = Config::parse(R"(
_target_: test.Parent
child: {grid: [[{_target_: test.Leaf, size: 3}]], map: {inner: {_target_: test.Leaf, size: '${child.n}'}}, n: 4}
)");
  const Value built = instantiate<Parent>(config).child;
  EXPECT_EQ(built["grid"].as<std::vector<std::vector<Leaf>>>().at(0).at(0).size, 3);
  EXPECT_EQ(built["map"]["inner"].as<Leaf>().size, 4);
  EXPECT_EQ(built["n"].as<int>(), 4);

  const Value left = instantiate<Parent>(config, {{"_recursive_", false}}).child;
  EXPECT_ERROR(left["map"]["inner"].as<Leaf>(), "child.map.inner: expected");
  EXPECT_EQ(instantiate<Leaf>(left.as<Config>()["map.inner"]).size, 4);
}

TEST_F(Instantiate, APartialIsAFactory) {
  const Config config =
      Config::parse("{_target_: halftape.optim.SGD, _partial_: True, lr: 0.5, params: '?\?\?'}");
  EXPECT_ERROR(instantiate<std::shared_ptr<optim::Optimizer>>(config), "got a partial");
  const auto make = instantiate<Partial>(config);
  const Tensors params{ones({1}, {.requires_grad = true})};
  EXPECT_EQ(make({{"params", params}, {"lr", 0.25}}).as<std::shared_ptr<optim::Optimizer>>()->lr(), 0.25);
  EXPECT_EQ(make({{"params", params}}).as<std::shared_ptr<optim::SGD>>()->lr(), 0.5);
  EXPECT_ERROR(make({}), "params: a value is required");
  EXPECT_ERROR(instantiate(Config::parse("a: {_partial_: true}")), "a._partial_: there is no _target_");
}

TEST_F(Instantiate, AFaultGivesItsWholePath) {
  const auto build = [](const std::string& node) { instantiate(Config::parse("a: [{b: {" + node + "}}]")); };
  EXPECT_ERROR(
      build("_target_: torch.nn.Linear"),
      "a.0.b._target_: 'torch.nn.Linear' is not a registered target; did you mean halftape.nn.Linear?");
  EXPECT_ERROR(build("_target_: Leaf"), "a.0.b._target_: 'Leaf' has no dot");
  EXPECT_ERROR(build("_target_: test.Leaf, size: 1, sise: 2"),
               "a.0.b.sise: test.Leaf has no such argument; it takes size");
  EXPECT_ERROR(build("_target_: test.Leaf, sise: 2"), "a.0.b: test.Leaf needs 'size'; it was given sise");
  EXPECT_ERROR(build("_target_: test.Leaf, size: 2.5"), "a.0.b.size: expected a whole number");
  EXPECT_ERROR(build("_target_: test.Leaf, size: 1, _convert_: some"), "a.0.b._convert_");
  EXPECT_ERROR(build("_target_: halftape.nn.Dropout, p: 2"), "a.0.b: Dropout");
  EXPECT_ERROR(build("_target_: test.Parent, child: '${a}'"), "back to here");
  EXPECT_ERROR(register_target("test.Leaf", [](Arguments&) { return 1; }), "registered already");
  EXPECT_ERROR(register_target("Leaf", [](Arguments&) { return 1; }), "a name with a dot");
  EXPECT_THAT(registered_targets(), testing::IsSupersetOf({"halftape.nn.Linear", "test.Leaf"}));
  EXPECT_THAT(registered_targets(), testing::Not(testing::Contains("Leaf")));
}

TEST_F(Instantiate, BuiltInLayersAreTheOnesThatCodeMakes) {
  manual_seed(3);
  const auto configured = instantiate<std::shared_ptr<nn::Module>>(Config::parse(R"(
_target_: halftape.nn.Sequential
_args_:
- {_target_: halftape.nn.Embedding, num_embeddings: 5, embedding_dim: 8}
- {_target_: halftape.nn.TransformerEncoderLayer, d_model: 8, nhead: 2, dim_feedforward: 4, activation: silu}
- {_target_: halftape.nn.MultiheadAttention, embed_dim: 8, num_heads: 4, bias: false}
- {_target_: halftape.nn.LayerNorm, normalized_shape: 8, eps: 0.5}
- {_target_: halftape.nn.RMSNorm, normalized_shape: [8], eps: 0.25}
- {_target_: halftape.nn.Conv2d, in_channels: 1, out_channels: 2, kernel_size: [1, 3], padding: 1}
- {_target_: halftape.nn.GELU, approximate: tanh}
- {_target_: halftape.nn.MaxPool2d, kernel_size: 2, stride: 1}
- {_target_: halftape.nn.LazyConv2d, out_channels: 3, kernel_size: 1, stride: [1, 2]}
- {_target_: halftape.nn.AvgPool2d, kernel_size: 2}
- {_target_: halftape.nn.Flatten}
- {_target_: halftape.nn.LazyLinear, out_features: 6}
- {_target_: halftape.nn.ReLU}
- {_target_: halftape.nn.Dropout, p: 0.25}
- {_target_: halftape.nn.Linear, in_features: 6, out_features: 2}
)"));
  const Tensor x = reshape(arange(4), {1, 4});
  const Tensor actual = (*configured)(x);
  manual_seed(3);
  nn::Sequential coded{
      nn::Embedding(5, 8),
      nn::TransformerEncoderLayer(8, 2, {.dim_feedforward = 4, .activation = nn::Activation::silu}),
      nn::MultiheadAttention(8, 4, {.bias = false}),
      nn::LayerNorm(8, {.eps = 0.5}),
      nn::RMSNorm(8, {.eps = 0.25}),
      nn::Conv2d(1, 2, {1, 3}, {.padding = 1}),
      nn::GELU(GeluApproximation::tanh),
      nn::MaxPool2d(2, {.stride = 1}),
      nn::LazyConv2d(3, 1, {.stride = {1, 2}}),
      nn::AvgPool2d(2),
      nn::Flatten(),
      nn::LazyLinear(6),
      nn::ReLU(),
      nn::Dropout(0.25),
      nn::Linear(6, 2)};
  EXPECT_TRUE(same_bits({actual}, {coded(x)}));
}

TEST_F(Instantiate, MakesTheLayersForImagesAndSequences) {
  manual_seed(3);
  const auto configured = instantiate<std::shared_ptr<nn::Module>>(Config::parse(R"(
_target_: halftape.nn.Sequential
_args_:
- {_target_: halftape.nn.ConvTranspose2d, in_channels: 2, out_channels: 4, kernel_size: 3, stride: 2, output_padding: 1, groups: 2}
- {_target_: halftape.nn.BatchNorm2d, num_features: 4, eps: 0.5}
- {_target_: halftape.nn.LeakyReLU, negative_slope: 0.5}
- {_target_: halftape.nn.Upsample, scale_factor: 1.5, mode: bilinear, align_corners: true}
- {_target_: halftape.nn.GroupNorm, num_groups: 2, num_channels: 4, affine: false}
- {_target_: halftape.nn.AdaptiveAvgPool2d, output_size: [2, 3]}
- {_target_: halftape.nn.Flatten, start_dim: 2}
- {_target_: halftape.nn.Conv1d, in_channels: 4, out_channels: 3, kernel_size: 2, dilation: 2}
- {_target_: halftape.nn.Softplus, beta: 2}
- {_target_: halftape.nn.LSTM, input_size: 4, hidden_size: 2, batch_first: true, bidirectional: true}
- {_target_: halftape.nn.Tanh}
)"));
  const Tensor x = wave({2, 2, 3, 3}, 0).to(DType::f32);
  const Tensor actual = (*configured)(x);
  manual_seed(3);
  nn::Sequential coded{
      nn::ConvTranspose2d(2, 4, 3, {.stride = 2, .output_padding = 1, .groups = 2}),
      nn::BatchNorm2d(4, {.eps = 0.5}),
      nn::LeakyReLU(0.5),
      nn::Upsample({.scale_factor = 1.5, .mode = InterpolateMode::bilinear, .align_corners = true}),
      nn::GroupNorm(2, 4, {.affine = false}),
      nn::AdaptiveAvgPool2d({2, 3}),
      nn::Flatten(2),
      nn::Conv1d(4, 3, 2, {.dilation = 2}),
      nn::Softplus({.beta = 2}),
      nn::LSTM(4, 2, {.batch_first = true, .bidirectional = true}),
      nn::Tanh()};
  EXPECT_TRUE(same_bits({actual}, {coded(x)}));
}

}  // namespace
}  // namespace halftape::config
