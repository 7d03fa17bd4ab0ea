#include <halftape/train/generate.h>
#include <halftape/train/llama.h>
#include <halftape/train/trainer.h>

#include "support/language_models.h"

namespace halftape::train {
namespace {

HT_DEVICE_SUITE(Families);
HT_DEVICE_SUITE(TrainingFamilies);

std::shared_ptr<LanguageModel> fixture_model(const std::string& family, bool adapted, Device device) {
  auto model = load_model(model_fixtures / family, {device, adapted});
  if (adapted) load_adapter(*model, model_fixtures / family / "adapter");
  return model;
}

/// Calls `body(model, expected, prefix of its keys)` for each family, alone and with its adapter.
template <class Body>
void for_each_fixture_model(Device device, const Body& body) {
  for (const std::string family : fixture_families) {
    for (const std::string prefix : {"", "adapted_"}) {
      SCOPED_TRACE(prefix + family);
      body(*fixture_model(family, !prefix.empty(), device), expected_of(family), prefix);
    }
  }
}

TEST_P(Families, GiveTheLogitsOfTransformersAndPeft) {
  for_each_fixture_model(device(),
                         [](LanguageModel& model, const StateDict& expected, const std::string& prefix) {
                           EXPECT_TRUE(close_to(model(reference_batch(expected, 0, device()).inputs),
                                                expected.at(prefix + "logits"), 2e-5));
                         });
}

TEST_P(Families, GenerateTheGreedyTokensOfTransformers) {
  for_each_fixture_model(
      device(), [](LanguageModel& model, const StateDict& expected, const std::string& prefix) {
        // A simulated GPU is slow, and a few tokens already pass the end of every window.
        const std::int64_t count = device().is_cuda() ? 3 : 20;
        const Tokens prompt = slice(flatten(expected.at("rows")), 0, 0, 7).to_vector<std::int64_t>();
        EXPECT_EQ(Generator(model).generate(prompt, {.max_tokens = count}),
                  slice(expected.at(prefix + "greedy"), 0, 0, count).to_vector<std::int64_t>());
      });
}

TEST_P(TrainingFamilies, HaveTheLossesOfTransformersAndPeft) {
  for_each_fixture_model(
      device(), [](LanguageModel& model, const StateDict& expected, const std::string& prefix) {
        Tensors trained = model.parameters();
        std::erase_if(trained, [](const Tensor& parameter) { return !parameter.requires_grad(); });
        optim::AdamW optimizer(decay_groups(trained),
                               {.lr = 1e-2, .beta2 = 0.95, .weight_decay = 0.1, .max_grad_norm = 1});
        Trainer trainer([&](const Batch& batch) { return model.loss(batch, Reduction::sum); }, optimizer,
                        {.precision = DType::f32, .cuda_graph = true});
        const Floats losses = values_of(expected.at(prefix + "losses"));
        for (std::int64_t step = 0; step < (device().is_cuda() ? 3 : 5); ++step)
          EXPECT_NEAR(trainer.step({reference_batch(expected, step, device())}).loss, losses[step], 2e-5);
      });
}

TEST_P(Families, GiveAPackedRowTheLossAndGradientsOfItsRecordsAlone) {
  for (const char* family : {"llama", "mistral", "gpt2"}) {
    SCOPED_TRACE(family);
    const auto model = fixture_model(family, false, device());
    const Batch rows = reference_batch(expected_of(family), 0, device());
    const std::vector<std::vector<int>> lengths{{3, 8, 1}, {7, 5}};
    std::vector<std::int32_t> positions;
    double alone = 0;
    for (std::int64_t row = 0; row < 2; ++row) {
      std::int64_t first = 0;
      for (const int length : lengths[row]) {
        const auto record = [&](const Tensor& all) {
          return slice(slice(all, 0, row, row + 1), 1, first, first + length);
        };
        const Tensor loss = model->loss(record(rows.inputs), record(rows.targets), Reduction::sum);
        loss.backward();
        alone += loss.item<double>();
        for (int i = 0; i < length; ++i) positions.push_back(i);
        first += length;
      }
    }
    const Tensors expected = gradients_of(model->parameters());
    model->zero_grad();
    const Tensor packed = model->loss(
        {rows.inputs, rows.targets, from_vector(positions, rows.inputs.shape(), {.device = device()})},
        Reduction::sum);
    packed.backward();
    EXPECT_NEAR(packed.item<double>(), alone, 1e-4);
    for (std::size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(close_to(model->parameters()[i].grad(), expected[i], 1e-4));
  }
}

TEST(ModelFolders, KeepEverySettingThroughASave) {
  for (const char* family : fixture_families) {
    SCOPED_TRACE(family);
    const ScratchFolder folder;
    const auto model = load_model(model_fixtures / family);
    save_model(*model, folder.path());
    const Tensor tokens = reference_batch(expected_of(family), 0).inputs;
    EXPECT_TRUE(same_bits({(*load_model(folder.path()))(tokens)}, {(*model)(tokens)}));
  }
  LlamaConfig windowed{.window = 4};
  EXPECT_ERROR(save_model(Llama(windowed), ScratchFolder().path()), "the family llama cannot have");
}

LlamaConfig config_with(const std::string& family, const char* changes) {
  const ScratchFolder scratch;
  const DryRun shapes_only;
  return dynamic_cast<Llama&>(*build_model(changed_copy(scratch, family, "config.json", changes))).config();
}

TEST(ModelFolders, TakeEachFamilysOwnDefaults) {
  EXPECT_EQ(config_with("qwen3", R"({"head_dim": "absent"})").head_size, 128);
  EXPECT_EQ(config_with("llama", R"({"head_dim": "absent"})").head_size, 4);
  EXPECT_EQ(config_with("llama", R"({"head_dim": 32, "hidden_size": 64})").head_size, 32);
  EXPECT_EQ(config_with("mistral", R"({"num_key_value_heads": "absent", "num_attention_heads": 16})")
                .key_value_heads,
            8);
  EXPECT_EQ(
      config_with("mistral", R"({"num_key_value_heads": null, "num_attention_heads": 16})").key_value_heads,
      16);
  EXPECT_EQ(config_with("mistral", R"({"sliding_window": "absent"})").window, 4096);
  EXPECT_EQ(config_with("mistral", R"({"sliding_window": null})").window, std::nullopt);
  EXPECT_EQ(config_with("llama", R"({"sliding_window": 4})").window, std::nullopt);
  EXPECT_EQ(config_with("qwen2", R"({"use_sliding_window": false})").window, std::nullopt);
  EXPECT_THAT(config_with("qwen2", R"({"layer_types": "absent"})").windowed, ElementsAre(false, true));
  EXPECT_FALSE(config_with("mistral", R"({"attention_bias": true})").qkv_bias);
}

TEST(ModelFolders, ReadRopeInTheFormsOfBothVersions) {
  EXPECT_EQ(config_with("mistral", "{}").rope.base, 500000);
  const RopeConfig older =
      config_with(
          "mistral",
          R"({"rope_parameters": "absent", "rope_theta": 1000, "rope_scaling": {"type": "linear", "factor": 3}})")
          .rope;
  EXPECT_EQ(older.base, 1000);
  EXPECT_EQ(older.scaling, RopeConfig::Scaling::linear);
  EXPECT_EQ(older.factor, 3);
  EXPECT_EQ(config_with("mistral", R"({"rope_parameters": "absent", "rope_scaling": null})").rope.base,
            10000);
  const RopeConfig added = config_with("mistral", R"({"rope_scaling": {"type": "yarn", "factor": 4}})").rope;
  EXPECT_EQ(added.base, 500000);
  EXPECT_DOUBLE_EQ(added.attention_factor, 0.1 * std::log(4) + 1);
}

TEST(ModelFolders, RefuseOtherArithmeticByName) {
  for (const auto& [changes, name] :
       {std::pair{R"({"hidden_act": "gelu"})", "hidden_act"},
        {R"({"rope_scaling": {"rope_type": "dynamic", "factor": 2}})", "rope_type"},
        {R"({"rope_scaling": {"rope_type": "linear"}})", "factor"},
        {R"({"rope_parameters": {"full_attention": {}}})", "full_attention"},
        {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
        {R"({"layer_types": ["linear_attention", "full_attention"]})", "layer_types"},
        {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
        {R"({"num_attention_heads": 0})", "num_attention_heads"},
        {R"({"model_type": "gemma"})", "model_type"}}) {
    const char* given = changes;
    EXPECT_ERROR(config_with("qwen2", given), name);
  }
}

TEST(ModelFolders, AreBuiltAndReadWithNoSecondCopy) {
  const ScratchFolder folder;
  save_model(Llama({.width = 256, .inner_width = 512, .vocab = 2048}, {.dtype = DType::bf16}), folder.path());
  const std::size_t before = memory_stats(Device::cpu()).live_bytes;
  reset_peak_memory(Device::cpu());
  const auto model = load_model(folder.path(), {.frozen = true});
  EXPECT_EQ(model->head_weight().dtype(), DType::bf16);
  EXPECT_LT(memory_stats(Device::cpu()).peak_bytes - before,
            std::filesystem::file_size(folder / "model.safetensors") * 11 / 10);
}

TEST(Generator, ReusesWhatTwoPromptsShare) {
  const auto model = load_model(model_fixtures / "qwen2");
  Generator conversation(*model);
  Tokens text{1, 2, 3};
  for (const Tokens& prompt : {text, text, Tokens{1, 2, 3, 4, 5, 6, 7}, Tokens{1, 9}})
    EXPECT_EQ(conversation.generate(prompt, {.max_tokens = 6}),
              Generator(*model).generate(prompt, {.max_tokens = 6}));
}

TEST(Generator, StopsAtAnEndTokenOrTheLastPosition) {
  const auto model = load_model(model_fixtures / "gpt2");
  Generator generator(*model);
  const Tokens all = generator.generate({1, 2, 3});
  EXPECT_EQ(all.size(), 62);
  EXPECT_THAT(generator.generate({1, 2, 3}, {.end_tokens = {99, all[0]}}), ElementsAre(all[0]));
  EXPECT_EQ(generator.generate({1, 2, 3}, {}, [](std::int64_t) { return false; }).size(), 1);
  EXPECT_ERROR(generator.generate(Tokens(65, 1)), "only 64 positions");
  EXPECT_ERROR(generator.generate({23}), "outside a vocabulary of 23");
}

TEST(Generator, DrawsFromTheTruncatedSoftmax) {
  const auto model = load_model(model_fixtures / "gpt2");
  const Floats chances = values_of(softmax((*model)(from_vector({4}, {1, 1})).detach() / 0.5, -1));
  Floats sorted = chances;
  std::ranges::sort(sorted, std::greater());
  const double top_three = sorted[0] + sorted[1] + sorted[2];
  Generator generator(*model);
  manual_seed(1);
  for (const SamplingOptions& options :
       {SamplingOptions{1, 0.5, 3}, SamplingOptions{1, 0.5, 0, top_three - sorted[2] / 2}}) {
    constexpr int draws = 400;
    std::vector<double> counts(chances.size());
    for (int i = 0; i < draws; ++i) ++counts[generator.generate({4}, options)[0]];
    for (std::size_t token = 0; token < chances.size(); ++token) {
      const double chance = chances[token] >= sorted[2] ? chances[token] / top_three : 0;
      EXPECT_NEAR(counts[token], draws * chance, 4 * std::sqrt(draws * chance * (1 - chance)));
    }
  }
}

}  // namespace
}  // namespace halftape::train
