#include <halftape/train/llama.h>

#include "support/language_models.h"

namespace halftape::train {
namespace {

HT_DEVICE_SUITE(LoraLayers);

std::vector<std::string> trained_names(const nn::Module& model) {
  std::vector<std::string> names;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (parameter.requires_grad()) names.push_back(name);
  }
  return names;
}

TEST_P(LoraLayers, CorrectAnyLinearLayerAndMergeIntoIt) {
  nn::Sequential model(nn::Linear(5, 7), nn::GELU(), nn::Linear(7, 3));
  model.to(device());
  const Tensor x = wave({4, 5}, 0).to(DType::f32).to(device());
  const Tensor before = model(x).detach();
  add_lora(model, {.rank = 2, .alpha = 3, .targets = {"2"}});
  EXPECT_THAT(trained_names(model), ElementsAre("2.adapter.lora_A", "2.adapter.lora_B"));
  EXPECT_TRUE(same_bits({model(x)}, {before}));

  const StateDict state = model.state_dict();
  const Tensor down = state.at("2.adapter.lora_A");
  const Tensor up = state.at("2.adapter.lora_B").fill_(0.25);
  const Tensor expected = before + 1.5 * linear(linear(gelu(model[0](x)), down), up);
  EXPECT_TRUE(close_to(model(x), expected, 1e-6));
  EXPECT_ERROR(add_lora(model), "has an adapter already");
  merge_lora(model);
  EXPECT_FALSE(has_lora(model));
  EXPECT_TRUE(close_to(model(x), expected, 1e-6));
}

TEST_P(LoraLayers, KeepNoWideCopyOfAFrozenHalfWeight) {
  nn::Linear layer(96, 64);
  layer.to(DType::bf16).to(device());
  add_lora(layer, {.rank = 1});
  const Tensor wide = layer.weight().to(DType::f32);
  for (const std::int64_t rows : {1, 3}) {
    const Tensor x = wave({rows, 96}, 0).to(DType::f32).to(device()).set_requires_grad();
    const std::size_t before = live_bytes();
    const Tensor y = layer(x);
    EXPECT_LT(live_bytes() - before, layer.weight().nbytes() / 2);
    sum(y).backward();
    const Tensor exact = matmul(x.detach().to(Device::cpu()).to(DType::f64),
                                transpose(wide.to(Device::cpu()).to(DType::f64), 0, 1));
    EXPECT_TRUE(close_to(y, exact + layer.bias().to(Device::cpu()), 1e-5));
    EXPECT_TRUE(close_to(x.grad(), expand(sum(wide, 0), {rows, 96}), 1e-5));
  }
}

TEST(Lora, ReachesTheProjectionOfCrossAttention) {
  nn::MultiheadAttention attention(8, 2);
  add_lora(attention, {.rank = 2, .targets = {"in_proj"}});
  set_waves(attention);
  const Tensor x = wave({2, 3, 8}, 1).to(DType::f32);
  const Tensor memory = wave({2, 5, 8}, 2).to(DType::f32);
  const Tensor adapted = attention(x, memory, memory).detach();
  merge_lora(attention);
  EXPECT_TRUE(close_to(attention(x, memory, memory), adapted, 1e-5));
}

TEST(Lora, TakesTheBlocksLayersUnlessToldOthers) {
  Llama model({.layers = 1});
  EXPECT_ERROR(add_lora(model, {.targets = {"q_proj", "proj"}}),
               "'proj' names no linear layer; the model has down_proj");
  EXPECT_ERROR(add_lora(model, {.rank = 0}), "expected a rank");
  EXPECT_EQ(trained_names(model).size(), model.parameters().size());
  add_lora(model);
  EXPECT_EQ(trained_names(model).size(), 14);
  EXPECT_ERROR(save_model(model, ScratchFolder().path()), "has an adapter");
}

TEST(Adapters, SurviveASaveAndAMerge) {
  for (const std::string family : fixture_families) {
    SCOPED_TRACE(family);
    const ScratchFolder scratch;
    const StateDict expected = expected_of(family);
    const Tensor tokens = reference_batch(expected, 0).inputs;
    const auto first = load_model(model_fixtures / family, {.frozen = true});
    load_adapter(*first, model_fixtures / family / "adapter");
    save_adapter(*first, scratch / "adapter", {"owner/name", "abc"});
    EXPECT_EQ(base_of_adapter(scratch / "adapter").revision, "abc");

    const auto second = load_model(model_fixtures / family);
    load_adapter(*second, scratch / "adapter");
    EXPECT_TRUE(close_to((*second)(tokens), expected.at("adapted_logits"), 2e-5));
    merge_lora(*second);
    EXPECT_TRUE(close_to((*second)(tokens), expected.at("adapted_logits"), 2e-5));

    EXPECT_THAT(merge_adapter(model_fixtures / family, scratch / "adapter", scratch / "merged"),
                ::testing::Contains("model.safetensors"));
    EXPECT_TRUE(close_to((*load_model(scratch / "merged"))(tokens), expected.at("adapted_logits"), 2e-5));
    EXPECT_ERROR(merge_adapter(model_fixtures / family, scratch / "adapter", scratch / "merged"),
                 "already holds");
  }
}

TEST(Adapters, AreNotMergedIntoATiedTable) {
  const ScratchFolder scratch;
  const auto model = load_model(model_fixtures / "llama");
  add_lora(*model, {.targets = {"lm_head"}});
  EXPECT_ERROR(merge_lora(*model), "'lm_head' is tied");
  save_adapter(*model, scratch / "adapter");
  EXPECT_ERROR(merge_adapter(model_fixtures / "llama", scratch / "adapter", scratch / "merged"),
               "'lm_head' is tied");
  EXPECT_FALSE(std::filesystem::exists(scratch / "merged"));
}

TEST(Adapters, ThatCannotBeHonouredAreRefusedByName) {
  const ScratchFolder scratch;
  const auto model = load_model(model_fixtures / "mistral");
  for (const auto& [changes, name] : {std::pair{R"({"use_dora": true})", "use_dora"},
                                      {R"({"bias": "all"})", "bias"},
                                      {R"({"modules_to_save": ["lm_head"]})", "modules_to_save"},
                                      {R"({"arrow_config": {"top_k": 3}})", "arrow_config"},
                                      {R"({"init_lora_weights": "pissa_niter_4"})", "init_lora_weights"},
                                      {R"({"peft_type": "IA3"})", "peft_type"},
                                      {R"({"alpha_pattern": {".*proj": 3}})", "alpha_pattern"},
                                      {R"({"Lora_Alpha": 3})", "Lora_Alpha"},
                                      {R"({"r": 8})", "should be floating and [8, 16]"}}) {
    const std::string folder = changed_copy(scratch, "mistral/adapter", "adapter_config.json", changes);
    EXPECT_ERROR(load_adapter(*model, folder), name);
  }
  EXPECT_ERROR(load_adapter(*model, model_fixtures / "gpt2/adapter"),
               "no LoRA of one of this model's linear layers");
  EXPECT_EQ(trained_names(*model).size(), model->parameters().size());
}

}  // namespace
}  // namespace halftape::train
