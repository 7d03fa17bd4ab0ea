#include <halftape/memory.h>
#include <halftape/train/training_state.h>

#include <array>

#include "core/check.h"
#include "io/crc32c.h"
#include "io/folder_update.h"
#include "io/json.h"
#include "train/companions.h"
#include "train/hugging_face.h"

namespace halftape::train {
namespace {

using io::Json;
using io::Path;

/// Version 2 adds the optimiser's count of parameters.
constexpr int state_version = 2;
constexpr const char* manifest_name = "training_state.json";
constexpr const char* state_name = "training_state.safetensors";

std::uint32_t checksum_of(const Path& path) {
  const io::File file = io::File::open(path);
  const std::uint64_t size = file.size();
  std::uint32_t crc = 0;
  for (std::uint64_t offset = 0; offset < size; offset += MiB)
    crc = io::crc32c(file.read(std::min<std::uint64_t>(MiB, size - offset), offset), crc);
  return crc;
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
    return {{{weights_name, checksums.at(weights_name)}, {state_name, checksums.at(state_name)}},
            json.at("metadata")};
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
  if (const auto* gpt = dynamic_cast<const Gpt*>(&model))
    write_gpt2_files(*gpt, update.drafts(), options.tokenizer);
  else
    io::save_safetensors(update.drafts() / weights_name, model.state_dict());
  io::save_safetensors(update.drafts() / state_name, trainer.state_dict());

  Json manifest{{"format_version", state_version}, {"step", trainer.steps()}, {"metadata", options.metadata}};
  for (const char* name : {weights_name, state_name})
    manifest["crc32c"][name] = checksum_of(update.drafts() / name);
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
  if (auto* gpt = dynamic_cast<Gpt*>(&model))
    load_gpt2_weights(*gpt, folder);
  else
    model.load_state_dict(io::open_safetensors(folder));
  trainer.load_state_dict(state);
  return manifest.metadata;
}

io::Metadata training_state_metadata(const Path& folder) { return read_manifest(folder).metadata; }

}  // namespace halftape::train
