#include <halftape/io/safetensors.h>
#include <halftape/train/hugging_face.h>

#include <nlohmann/json.hpp>

#include "support/resources.h"
#include "support/tensors.h"

// fixtures/gpt2 and its logits come from transformers, by reference/make_fixtures.py.

namespace halftape::train {
namespace {

struct CopyOfFixture : ScratchFolder {
  CopyOfFixture() { copy(fixtures / "gpt2", path()); }
};

::testing::AssertionResult gives_the_logits(const std::filesystem::path& folder, Device device = {}) {
  Gpt model(read_gpt2_config(folder));
  model.to(device);
  load_gpt2_weights(model, folder);
  const StateDict expected = io::load_safetensors(fixtures / "gpt2_logits.safetensors");
  return close_to(model(expected.at("tokens").to(device)), expected.at("logits"), tolerance_of(DType::f32));
}

HT_DEVICE_SUITE(HuggingFaceOn);

TEST_P(HuggingFaceOn, EveryNamingGivesTheLogitsOfTransformers) {
  const CopyOfFixture folder;
  EXPECT_TRUE(gives_the_logits(folder.path(), device()));

  StateDict bare = filter_state_dict(io::load_safetensors(folder.path()), "transformer");
  bare["h.0.attn.bias"] = ones({1, 1, 6, 6}, {.dtype = DType::boolean});
  bare["h.1.attn.masked_bias"] = full({}, -1e4);
  io::save_safetensors(folder / "model.safetensors", bare);
  EXPECT_TRUE(gives_the_logits(folder.path(), device()));

  bare["lm_head.weight"] = bare.at("wte.weight");
  io::save_safetensors(folder / "model.safetensors", bare);
  EXPECT_TRUE(gives_the_logits(folder.path(), device()));
  bare.erase("wte.weight");
  io::save_safetensors(folder / "model.safetensors", bare);
  EXPECT_TRUE(gives_the_logits(folder.path(), device()));
}

TEST_P(HuggingFaceOn, ASavedFolderHoldsWhatTransformersWrote) {
  const CopyOfFixture source;
  source.write("merges.txt", "a b");
  const ScratchFolder out;
  Gpt model = load_gpt2(source.path());
  model.to(device());
  save_gpt2(model, out / "new", read_tokenizer_files(source.path()));
  EXPECT_TRUE(same_state(io::load_safetensors(out / "new"), io::load_safetensors(source.path())));
  EXPECT_EQ(out.read("new/merges.txt"), "a b");
  const auto theirs = nlohmann::json::parse(source.read("config.json"));
  const auto ours = nlohmann::json::parse(out.read("new/config.json"));
  for (const auto& [key, value] : ours.items()) {
    if (key.starts_with("halftape") || key.ends_with("pdrop")) continue;
    EXPECT_EQ(value, theirs.at(key)) << key;
  }
}

TEST(HuggingFace, AConfigTypedByHandGivesTheSameModel) {
  const CopyOfFixture folder;
  folder.write("config.json",
               "\xEF\xBB\xBF{\r\n\t\"_name_or_path\": \"caf\xC3\xA9 ${x} \\u00e9\",\r\n\r\n\t\"n_layer\":2, "
               "\"hidden_size\": 8,"
               "\"n_head\": 2.0, \"n_inner\": 12, \"n_positions\": 6, \"vocab_size\": 11,\r\n"
               "\t\"layer_norm_epsilon\": 1E-2, \"tie_word_embeddings\": True,\r\n}");
  EXPECT_TRUE(gives_the_logits(folder.path()));
}

TEST(HuggingFace, SizesThatTheWeightsDoNotHaveTakeNoMemory) {
  const CopyOfFixture folder;
  folder.write(
      "config.json",
      R"({"n_layer": 2, "n_embd": 8, "n_head": 2, "n_inner": 12, "vocab_size": 11, "n_positions": 1e12})");
  EXPECT_ERROR(load_gpt2(folder.path()), "wpe.weight' to be [1000000000000, 8], got [6, 8]");
}

TEST(HuggingFace, AFolderThatDoesNotFitIsNamedAndChangesNothing) {
  const CopyOfFixture folder;
  Gpt model(read_gpt2_config(folder.path()));
  const StateDict before = snapshot_of(model.state_dict());
  const std::string weights = folder.read("model.safetensors");
  StateDict wrong = io::load_safetensors(folder.path());
  wrong["lm_head.weight"] = zeros({11, 8});
  io::save_safetensors(folder / "model.safetensors", wrong);
  EXPECT_ERROR(load_gpt2_weights(model, folder.path()), "their values differ");
  folder.write("model.safetensors", weights.substr(0, weights.size() - 1));
  EXPECT_ERROR(load_gpt2_weights(model, folder.path()), "model.safetensors\" is cut off");
  std::filesystem::remove(folder / "model.safetensors");
  EXPECT_ERROR(load_gpt2_weights(model, folder.path()), "holds no model.safetensors");

  for (const auto& bad : {std::pair{R"({"n_head": 4})", "has 4 heads, not 2"},
                          {R"({"model_type": "llama"})", "config.json\": model_type: expected gpt2"},
                          {R"({"scale_attn_by_inverse_layer_idx": true})", "only false is supported"},
                          {R"({"activation_function": "mish"})", "activation_function"},
                          {R"({"n_head": 2.5})", "n_head: expected a whole number"},
                          {R"({"n_head": 2, "n_e)", "config.json\" is damaged"},
                          {"", "config.json"}}) {
    folder.write("config.json", bad.first);
    EXPECT_ERROR(load_gpt2_weights(model, folder.path()), bad.second);
  }
  EXPECT_TRUE(same_state(model.state_dict(), before));
}

TEST(HuggingFace, AnotherActivationThanTheWeightsHadGetsAWarning) {
  GptConfig config = read_gpt2_config(fixtures / "gpt2");
  config.activation = nn::Activation::relu;
  Gpt model(config);
  const CapturedLog log;
  load_gpt2_weights(model, fixtures / "gpt2");
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("were trained with gelu_tanh")));
}

}  // namespace
}  // namespace halftape::train
