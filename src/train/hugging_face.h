#pragma once

#include <halftape/train/hugging_face.h>

namespace halftape::train {

inline constexpr const char* weights_name = "model.safetensors";
inline constexpr const char* model_config_name = "config.json";

/// `read_tokenizer_files`, without the `other_files`.
TokenizerFiles read_standard_files(const std::filesystem::path& folder);

/// What `save_gpt2` writes, for a caller who has opened the `FolderUpdate`.
void write_gpt2_files(const Gpt& model, const std::filesystem::path& drafts, const TokenizerFiles& tokenizer);

/// Throws unless the weights have the shapes that config.json gives. It builds no model.
void check_gpt2_folder(const std::filesystem::path& folder);

}  // namespace halftape::train
