#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace halftape::io {

/// Whether this has the form `OWNER/NAME` of a repository on the Hugging Face hub.
bool is_hub_name(std::string_view name);

/// Each includes those before it.
enum class HubFiles { config, tokenizer, weights };

struct HubOptions {
  HubFiles files = HubFiles::weights;
  /// A branch, a tag or a commit.
  std::string revision = "main";
  /// Told as a file arrives.
  std::function<void(const std::string& file, std::uint64_t bytes, std::uint64_t total_bytes)> progress = {};
};

/// The folder of a model or an adapter in the standard Hugging Face cache, after downloading what is missing.
/// Its name is the commit. It honours `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`, `HF_ENDPOINT` and
/// `HF_HUB_OFFLINE`.
std::filesystem::path hub_folder(std::string_view name, const HubOptions& options = {});

}  // namespace halftape::io
#pragma GCC visibility pop
