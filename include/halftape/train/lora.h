#pragma once

#include <halftape/train/hugging_face.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

struct LoraOptions {
  std::int64_t rank = 8;
  /// The correction is scaled by alpha / rank. By default twice the rank.
  std::optional<double> alpha = {};
  /// The layers' names or their last parts, such as `q_proj`; a language model's are named as in its files.
  /// By default, or with `all-linear`: every linear layer, but for a language model's head.
  std::vector<std::string> targets = {};
  /// On each adapter's input.
  double dropout = 0;
  /// Scales by alpha / sqrt(rank) instead.
  bool rank_stabilized = false;
};

/// Freezes the model, and adds a trained correction `scale * B A x` to each target. B starts at zero, so the
/// model's results are as before. A target that names no layer is an error.
void add_lora(nn::Module& model, const LoraOptions& options = {});
bool has_lora(const nn::Module& model);
/// Adds each correction to its weight, and removes the adapters. The weights stay frozen. A weight that
/// another layer shares is refused, and so is a quantised one.
void merge_lora(nn::Module& model);

/// The model that an adapter was made for: a folder, or a name on the hub with its revision.
struct BaseModel {
  std::string name = {};
  std::string revision = {};
};

// PEFT's folders: adapter_config.json and adapter_model.safetensors.

/// As `add_lora`, with the folder's layers, settings and values. A setting that would change the arithmetic
/// and is not supported is refused by name, and leaves the model as it was.
void load_adapter(nn::Module& model, const std::filesystem::path& folder);
/// Replaces the folder's adapter as a whole or not at all.
void save_adapter(const nn::Module& model, const std::filesystem::path& folder, const BaseModel& base = {},
                  const TokenizerFiles& tokenizer = {});
BaseModel base_of_adapter(const std::filesystem::path& folder);

struct MergeOptions {
  /// A half type halves the file, but rounds away part of what the adapter has learnt.
  DType dtype = DType::f32;
  /// Whether `out` may hold another model, which is then lost.
  bool overwrite = false;
};

/// Writes a plain model folder with the adapter merged in, holding one tensor at a time. Returns the names of
/// the files that it wrote.
std::vector<std::string> merge_adapter(const std::filesystem::path& model,
                                       const std::filesystem::path& adapter, const std::filesystem::path& out,
                                       const MergeOptions& options = {});

}  // namespace halftape::train
#pragma GCC visibility pop
