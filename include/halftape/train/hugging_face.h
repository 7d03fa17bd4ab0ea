#pragma once

#include <halftape/train/gpt.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

// Folders in Hugging Face's layout: config.json, and weights in safetensors, sharded or not.

#pragma GCC visibility push(default)
namespace halftape::train {

struct LoadModelOptions {
  Device device = {};
  /// For inference or an adapter: the weights need no gradient, and stay in their file's type. Otherwise they
  /// are in `trained_dtype`.
  bool frozen = false;
  /// Each matrix is quantised as it is read. That freezes the model too.
  Quantization quantize = Quantization::none;
  /// `bf16` halves the weights and their gradients. The optimiser then rounds stochastically.
  DType trained_dtype = DType::f32;
};

/// A GPT-2, Llama, Mistral, Qwen2 or Qwen3 model. A setting that would change the arithmetic and is not
/// supported is refused by name.
std::shared_ptr<LanguageModel> load_model(const std::filesystem::path& folder,
                                          const LoadModelOptions& options = {});
/// The same from config.json alone.
std::shared_ptr<LanguageModel> build_model(const std::filesystem::path& folder,
                                           const ModelOptions& options = {});
/// Holds a piece of one tensor at a time. A folder that does not fit the model leaves it as it was.
void load_weights(LanguageModel& model, const std::filesystem::path& folder);

/// The model's shape, with no dropout. A setting that `Gpt` cannot honour is an error.
GptConfig read_gpt2_config(const std::filesystem::path& folder);
/// `load_weights`, which also compares the settings that no shape shows.
void load_gpt2_weights(Gpt& model, const std::filesystem::path& folder);
Gpt load_gpt2(const std::filesystem::path& folder);

/// What a folder has beside its weights. halftape only passes it on.
struct TokenizerFiles {
  /// The tokenizer, its chat template and the settings for generating: contents by name.
  std::map<std::string, std::string> files = {};
  /// From config.json, such as `eos_token_id`.
  std::map<std::string, std::vector<std::int64_t>> special_ids = {};
  /// The rest, such as a licence, by their paths inside the folder.
  std::map<std::string, std::string> other_files = {};
  /// All of config.json, for the keys that halftape does not write itself.
  std::string config_json = {};
};

/// All but weights, a run's own files and hidden subfolders. Past 1,000 other files or 512 MiB of them, a
/// warning names what is left out.
TokenizerFiles read_tokenizer_files(const std::filesystem::path& folder);

/// Replaces the folder's model as a whole or not at all, and leaves its other files alone.
void save_model(const LanguageModel& model, const std::filesystem::path& folder,
                const TokenizerFiles& tokenizer = {});
void save_gpt2(const Gpt& model, const std::filesystem::path& folder, const TokenizerFiles& tokenizer = {});

}  // namespace halftape::train
#pragma GCC visibility pop
