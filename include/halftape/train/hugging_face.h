#pragma once

#include <halftape/train/gpt.h>

#include <filesystem>

// Folders in the layout of Hugging Face's GPT-2: config.json, and weights in safetensors, sharded or not.

namespace halftape::train {

/// The model's shape, with no dropout. A setting that `Gpt` cannot honour is an error.
GptConfig read_gpt2_config(const std::filesystem::path& folder);
/// Holds one tensor at a time. A folder that does not fit the model leaves it as it was.
void load_gpt2_weights(Gpt& model, const std::filesystem::path& folder);
Gpt load_gpt2(const std::filesystem::path& folder);

struct SaveGpt2Options {
  /// A folder whose tokenizer and special token ids come along, such as the one that the model came from.
  std::filesystem::path tokenizer_from = {};
};

/// Replaces the folder's model as a whole or not at all, and leaves its other files alone.
void save_gpt2(const Gpt& model, const std::filesystem::path& folder, const SaveGpt2Options& options = {});

}  // namespace halftape::train
