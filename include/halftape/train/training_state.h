#pragma once

#include <halftape/io/safetensors.h>
#include <halftape/train/hugging_face.h>
#include <halftape/train/trainer.h>

#include <filesystem>

#pragma GCC visibility push(default)
namespace halftape::train {

struct SaveStateOptions {
  /// Anything of your own that a resumed run needs.
  io::Metadata metadata = {};
  /// Further files, by name, that change together with the state.
  std::map<std::string, std::string> files = {};
  /// For a `Gpt`.
  TokenizerFiles tokenizer = {};
  /// Files of an earlier model, which go when this state takes its place.
  std::vector<std::string> remove = {};
};

/// Writes the model and `trainer.state_dict()`: all that training needs to carry on bit for bit. A `Gpt` is
/// written as a Hugging Face folder. The folder's earlier state is replaced as a whole or not at all, even if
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
