#pragma once

#include <halftape/state_dict.h>

#include <filesystem>
#include <map>
#include <string>

#pragma GCC visibility push(default)
namespace halftape::io {

using Metadata = std::map<std::string, std::string>;

/// Checks the layout and reads no tensor yet; the files stay open while the result lives. `path` is a file,
/// the `.json` index of a sharded one, or a folder with `model.safetensors` or its index.
StoredStateDict open_safetensors(const std::filesystem::path& path);
/// The same, with every tensor read onto the CPU.
StateDict load_safetensors(const std::filesystem::path& path);
Metadata safetensors_metadata(const std::filesystem::path& file);

/// Holds one tensor at a time on the host. If it fails, an earlier file at `path` is as it was.
/// `format` is `pt` unless `metadata` says otherwise.
void save_safetensors(const std::filesystem::path& path, const StoredStateDict& state,
                      Metadata metadata = {});

}  // namespace halftape::io
#pragma GCC visibility pop
