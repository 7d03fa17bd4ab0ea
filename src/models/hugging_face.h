#pragma once

#include <halftape/config/config.h>
#include <halftape/train/hugging_face.h>

namespace halftape::train {

inline constexpr const char* weights_name = "model.safetensors";
inline constexpr const char* model_config_name = "config.json";

/// Read as a config, it also takes what people type, such as `True` or a trailing comma.
config::Config read_model_config(const std::filesystem::path& folder);
bool is_gpt2(const config::Config& json);
std::shared_ptr<LanguageModel> make_model(const config::Config& json, const ModelOptions& options);
/// For a model whose constructor takes no options, and so works in FP32 on the CPU.
std::shared_ptr<LanguageModel> build_in_place(const std::function<std::shared_ptr<LanguageModel>()>& build,
                                              const ModelOptions& options);
/// The type that holds the folder's matrices exactly. With no weights there, the one that config.json names.
DType stored_dtype(const std::filesystem::path& folder);

/// Of one of the model's own tensors.
std::string name_in_file(const FileLayout& layout, std::string own);
/// The model's tensors but its adapters', under the file's names, as views in its layout.
StateDict weights_as_in_file(const LanguageModel& model);
/// Those in the folder, under the same names. Throws unless they fit the model.
StoredStateDict open_weights_for(const LanguageModel& model, const std::filesystem::path& folder);
/// Throws unless the weights have the shapes that config.json gives. It builds no model.
void check_model_folder(const std::filesystem::path& folder);

/// `read_tokenizer_files`, without the `other_files`.
TokenizerFiles read_standard_files(const std::filesystem::path& folder);

// For a caller who has opened the `FolderUpdate`.
void write_companions(const std::filesystem::path& drafts, const TokenizerFiles& tokenizer);
void write_model_files(const LanguageModel& model, const StoredStateDict& weights,
                       const std::filesystem::path& drafts, const TokenizerFiles& tokenizer);

}  // namespace halftape::train
