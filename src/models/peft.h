#pragma once

#include "io/file.h"
#include "models/lora.h"

namespace halftape::train {

inline constexpr const char* adapter_config_name = "adapter_config.json";
inline constexpr const char* adapter_weights_name = "adapter_model.safetensors";

/// Whether it holds an adapter, and no model of its own.
bool is_adapter_folder(const io::Path& folder);

/// One layer's part of an adapter folder.
struct StoredLora {
  LoraSite site;
  LoraOptions options;
  StoredTensor down;
  StoredTensor up;
};

/// Checks the folder against the model, and reads no values yet.
std::vector<StoredLora> open_adapter(const nn::Module& model, const io::Path& folder);

/// `load_adapter` in two parts. The first reads no values, so it works in a dry run.
void add_adapter_layers(nn::Module& model, const io::Path& folder);
void load_adapter_weights(nn::Module& model, const io::Path& folder);

/// For a caller who has opened the `FolderUpdate`.
void write_adapter_files(const nn::Module& model, const io::Path& drafts, const BaseModel& base);

}  // namespace halftape::train
