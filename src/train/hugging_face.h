#pragma once

#include <halftape/train/hugging_face.h>

namespace halftape::train {

/// What `save_gpt2` writes, for a caller who has opened the `FolderUpdate`.
void write_gpt2_files(const Gpt& model, const std::filesystem::path& drafts, const SaveGpt2Options& options);

}  // namespace halftape::train
