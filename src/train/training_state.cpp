#include <halftape/memory.h>
#include <halftape/train/training_state.h>

#include <array>

#include "core/check.h"
#include "io/crc32c.h"
#include "io/folder_update.h"
#include "io/json.h"
#include "models/companions.h"
#include "models/hugging_face.h"
#include "models/peft.h"
#include "nn/state_dict.h"

namespace halftape::train {
namespace {

using io::Json;
using io::Path;

/// Version 2 adds the optimiser's count of parameters, adapters, and the latest weights' own file.
constexpr int state_version = 2;
constexpr const char* manifest_name = "training_state.json";
constexpr const char* state_name = "training_state.safetensors";
constexpr const char* latest_weights_name = "training_weights.safetensors";

std::uint32_t checksum_of(const Path& path) {
  const io::File file = io::File::open(path);
  const std::uint64_t size = file.size();
  std::uint32_t crc = 0;
  for (std::uint64_t offset = 0; offset < size; offset += MiB)
    crc = io::crc32c(file.read(std::min<std::uint64_t>(MiB, size - offset), offset), crc);
  return crc;
}

bool is_saved_as_adapter(const nn::Module& model) {
  return dynamic_cast<const LanguageModel*>(&model) != nullptr && has_lora(model);
}

const char* weights_name_for(const nn::Module& model) {
  return is_saved_as_adapter(model) ? adapter_weights_name : weights_name;
}

StateDict saved_weights(const nn::Module& model) {
  StateDict weights = model.state_dict();
  if (is_saved_as_adapter(model))
    std::erase_if(weights, [](const auto& entry) { return !is_adapter_weight(entry.first); });
  return weights;
}

void write_model(const nn::Module& model, const Path& drafts, const SaveStateOptions& options) {
  if (is_saved_as_adapter(model)) {
    write_companions(drafts, options.tokenizer);
    write_adapter_files(model, drafts, options.base);
  } else if (const auto* language_model = dynamic_cast<const LanguageModel*>(&model)) {
    write_model_files(*language_model, weights_as_in_file(*language_model), drafts, options.tokenizer);
  } else {
    io::save_safetensors(drafts / weights_name, model.state_dict());
  }
}

void read_model(nn::Module& model, const Path& folder) {
  if (is_saved_as_adapter(model))
    load_adapter_weights(model, folder);
  else if (auto* gpt = dynamic_cast<Gpt*>(&model))
    load_gpt2_weights(*gpt, folder);
  else if (auto* language_model = dynamic_cast<LanguageModel*>(&model))
    load_weights(*language_model, folder);
  else
    model.load_state_dict(io::open_safetensors(folder));
}

struct Manifest {
  std::map<std::string, std::uint32_t> checksums;
  io::Metadata metadata;
};

Manifest read_manifest(const Path& folder) {
  const io::FolderReading reading(folder);
  const Path path = io::latest(folder, manifest_name);
  check(io::is_present(path), "there is no training state in ", folder, ": it has no ", manifest_name);
  const Json json = io::read_json(path);
  try {
    const Json& version = json.at("format_version");
    check(version.is_number_integer() && version >= 1 && version <= state_version, path,
          " has format version ", version, ", and this halftape reads versions 1 and ", state_version);
    const Json& checksums = json.at("crc32c");
    Manifest manifest{{}, json.at("metadata")};
    for (const char* name :
         {state_name, checksums.contains(adapter_weights_name) ? adapter_weights_name : weights_name})
      manifest.checksums[name] = checksums.at(name);
    if (checksums.contains(latest_weights_name))
      manifest.checksums[latest_weights_name] = checksums.at(latest_weights_name);
    return manifest;
  } catch (const Json::exception& error) {
    fail(path, " is damaged: ", error.what());
  }
}

}  // namespace

void save_training_state(const Path& folder, const nn::Module& model, const Trainer& trainer,
                         const SaveStateOptions& options) {
  const io::FolderUpdate update(folder);
  for (const auto& [name, contents] : options.files)
    io::replace_file(update.drafts() / Path(name).filename(), contents);
  Json manifest{{"format_version", state_version}, {"step", trainer.steps()}, {"metadata", options.metadata}};
  const auto note_checksum = [&](const Path& file) {
    manifest["crc32c"][file.filename()] = checksum_of(file);
  };
  if (options.keeps_earlier_model) {
    io::save_safetensors(update.drafts() / latest_weights_name, saved_weights(model));
    note_checksum(update.drafts() / latest_weights_name);
  } else {
    write_model(model, update.drafts(), options);
    if (io::is_present(folder / latest_weights_name)) update.remove(latest_weights_name);
  }
  note_checksum((options.keeps_earlier_model ? folder : update.drafts()) / weights_name_for(model));
  io::save_safetensors(update.drafts() / state_name, trainer.state_dict());
  note_checksum(update.drafts() / state_name);
  io::replace_file(update.drafts() / manifest_name, io::pretty(manifest));
  for (const std::string& name : options.remove) update.remove(inside_folder(name));
  update.commit();
}

io::Metadata load_training_state(const Path& folder, nn::Module& model, Trainer& trainer) {
  const io::FolderReading reading(folder);
  const Manifest manifest = read_manifest(folder);
  for (const auto& [name, checksum] : manifest.checksums) {
    const Path path = io::latest(folder, name);
    check(checksum_of(path) == checksum, path,
          " is damaged, cut off or replaced: its checksum is not the one in ", manifest_name);
  }
  const StoredStateDict state = io::open_safetensors(io::latest(folder, state_name));
  try {
    trainer.check_state_dict(state);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    fail("the state in ", folder, " does not fit the trainer: ", error.what());
  }
  // The model checks its own keys, and nothing can go wrong after that.
  read_model(model, folder);
  if (manifest.checksums.contains(latest_weights_name))
    CheckedLoad(saved_weights(model), io::open_safetensors(io::latest(folder, latest_weights_name))).apply();
  trainer.load_state_dict(state);
  return manifest.metadata;
}

io::Metadata training_state_metadata(const Path& folder) { return read_manifest(folder).metadata; }

}  // namespace halftape::train
