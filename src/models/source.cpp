#include "models/source.h"

#include <algorithm>

#include "core/check.h"
#include "io/folder_update.h"
#include "models/companions.h"
#include "models/peft.h"

namespace halftape::train {
namespace {

/// A folder of that name comes first.
bool is_on_hub(const std::string& name) {
  std::error_code missing;
  return io::is_hub_name(name) && !std::filesystem::is_directory(name, missing);
}

io::Path folder_of(const BaseModel& source, io::HubFiles files, const DownloadProgress& progress) {
  if (!is_on_hub(source.name)) return source.name;
  try {
    return io::hub_folder(source.name, {files, source.revision.empty() ? "main" : source.revision, progress});
  } catch (const Error& error) {
    fail("there is no folder ", io::Path(source.name), ", and ", error.what());
  }
}

}  // namespace

ModelSource ModelSource::find(const BaseModel& model, const std::string& adapter,
                              const DownloadProgress& progress) {
  const auto lasting = [](const std::string& name) {
    return name.empty() || is_on_hub(name) ? name : std::filesystem::absolute(name).string();
  };
  ModelSource source{model, lasting(adapter), progress};
  if (const io::Path folder = source.model_folder(io::HubFiles::config); is_adapter_folder(folder)) {
    check(adapter.empty(), folder, " is an adapter itself, so it cannot take another; merge it first");
    source.adapter = lasting(model.name);
    source.model = base_of_adapter(folder);
    std::error_code missing;
    check(is_on_hub(source.model.name) || std::filesystem::is_directory(source.model.name, missing),
          "the adapter in ", folder, " is for the model '", source.model.name,
          "', which is not here; give --model the model and --adapter the adapter");
  }
  const bool on_hub = is_on_hub(source.model.name);
  source.model = {lasting(source.model.name),
                  on_hub ? source.model_folder(io::HubFiles::config).filename().string() : ""};
  return source;
}

io::Path ModelSource::model_folder(io::HubFiles files) const { return folder_of(model, files, progress); }
io::Path ModelSource::adapter_folder() const { return folder_of({adapter}, io::HubFiles::weights, progress); }

bool has_tokenizer(const io::Path& folder) { return io::is_present(io::latest(folder, "tokenizer.json")); }

io::Path text_folder(const io::Path& model, const io::Path& adapter) {
  if (adapter.empty() || !has_tokenizer(adapter)) return model;
  return std::ranges::includes(read_tokenizer(model), read_tokenizer(adapter)) ? model : adapter;
}

}  // namespace halftape::train
