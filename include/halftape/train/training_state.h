#pragma once

#include <halftape/io/safetensors.h>
#include <halftape/train/lora.h>
#include <halftape/train/trainer.h>

#include <filesystem>

#pragma GCC visibility push(default)
namespace halftape::train {

struct SaveStateOptions {
  /// Anything of your own that a resumed run needs.
  io::Metadata metadata = {};
  /// Further files, by name, that change together with the state.
  std::map<std::string, std::string> files = {};
  /// For a `LanguageModel`.
  TokenizerFiles tokenizer = {};
  /// Files of an earlier model, which go when this state takes its place.
  std::vector<std::string> remove = {};
  /// For a `LanguageModel` with an adapter.
  BaseModel base = {};
  /// Leaves the model that an earlier state put in the folder, such as the best so far. The present weights
  /// then go in a file that only `load_training_state` reads.
  bool keeps_earlier_model = false;
};

/// Writes the model and `trainer.state_dict()`: all that training needs to carry on bit for bit. A
/// `LanguageModel` is written as a Hugging Face folder, or if it has an adapter, only that, as PEFT does.
/// The folder's earlier state is replaced as a whole or not at all, even if
/// the process is killed.
void save_training_state(const std::filesystem::path& folder, const nn::Module& model, const Trainer& trainer,
                         const SaveStateOptions& options = {});

/// Checks the files' checksums, keys and shapes before it changes anything. Returns the metadata.
/// A save to that folder waits for it.
io::Metadata load_training_state(const std::filesystem::path& folder, nn::Module& model, Trainer& trainer);

/// The metadata alone, which may say what model to build.
io::Metadata training_state_metadata(const std::filesystem::path& folder);

}  // namespace halftape::train
#pragma GCC visibility pop
