#pragma once

#include <halftape/io/hub.h>
#include <halftape/train/chat.h>
#include <halftape/train/lora.h>

#include <optional>

#include "core/export.h"
#include "io/file.h"

namespace halftape::train {

using DownloadProgress = decltype(io::HubOptions::progress);

/// A model and perhaps an adapter, each as a folder or a name on the hub.
struct HT_EXPORT ModelSource {
  /// If `model` names an adapter, it stands for its base with that adapter.
  static ModelSource find(const BaseModel& model, const std::string& adapter,
                          const DownloadProgress& progress);

  /// Each downloads what is missing. The adapter's is empty if there is none.
  io::Path model_folder(io::HubFiles files) const;
  io::Path adapter_folder() const;

  /// A folder's absolute path, or a name with its commit, so that it means the same later.
  BaseModel model = {};
  std::string adapter = {};
  DownloadProgress progress = {};
};

/// The adapter's folder if it brings a tokenizer or a template that is not the model's, else the model's.
HT_EXPORT io::Path text_folder(const io::Path& model, const io::Path& adapter);
HT_EXPORT bool has_tokenizer(const io::Path& folder);

}  // namespace halftape::train
