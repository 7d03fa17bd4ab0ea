#include <halftape/io/hub.h>

#include <array>
#include <set>

#include "core/log.h"
#include "core/text.h"
#include "io/hub_server.h"
#include "io/json.h"

namespace halftape::io {
namespace {

constexpr std::array hub_config_names{"config.json", "adapter_config.json"};
/// `tokenizer.json` and then the weights come last, so that a download which broke off does not look
/// complete.
constexpr std::array hub_tokenizer_names{"tokenizer_config.json",
                                         "special_tokens_map.json",
                                         "added_tokens.json",
                                         "chat_template.jinja",
                                         "generation_config.json",
                                         "vocab.json",
                                         "merges.txt",
                                         "tokenizer.model",
                                         "tokenizer.json"};
constexpr std::array hub_licence_names{"LICENSE", "LICENSE.txt", "LICENSE.md", "NOTICE", "USE_POLICY.md"};
constexpr const char* hub_index_name = "model.safetensors.index.json";

/// Safe as one part of a path.
bool is_hub_word(std::string_view word) {
  const auto is_allowed = [](char c) {
    return std::isalnum(c, std::locale::classic()) || c == '-' || c == '_' || c == '.';
  };
  return !word.empty() && word.size() <= 200 && word.front() != '.' && std::ranges::all_of(word, is_allowed);
}

bool is_hub_revision(const Path& revision) {
  return !revision.empty() &&
         std::ranges::all_of(revision, [](const Path& part) { return is_hub_word(part.native()); });
}

std::set<std::string> shards_listed_in(const Path& index) {
  const Json weight_map = read_json(index)["weight_map"];
  check(weight_map.is_object() && !weight_map.empty(), index, ": expected a weight_map of tensors to files");
  std::set<std::string> shards;
  for (const Json& value : weight_map) {
    const std::string name = value.is_string() ? value.get<std::string>() : "";
    check(is_hub_word(name) && name.ends_with(".safetensors"), index,
          ": expected a safetensors file beside the index, got ", value);
    shards.insert(name);
  }
  return shards;
}

/// Brings what is missing of one commit into the cache.
class HubSnapshot {
 public:
  HubSnapshot(std::string_view repository, const HubOptions& options)
      : repository_(repository), options_(options), cache_(hub_cache_root(), repository) {
    const std::optional<std::string> pinned = cache_.commit_of(options.revision);
    commit_ = pinned ? *pinned : newest_commit();
    is_usable_ = has_essentials();
  }

  Path folder() const { return cache_.snapshot(commit_); }

  void complete() {
    for (const char* name : hub_config_names) fetch(name);
    if (!has_config()) refuse_without_config();
    cache_.pin(options_.revision, commit_);
    if (options_.files >= HubFiles::tokenizer) {
      for (const char* name : hub_tokenizer_names) fetch(name);
    }
    if (options_.files >= HubFiles::weights) {
      for (const char* name : hub_licence_names) fetch(name);
      fetch_weights();
    }
    // Only now, since a mirror that lacks the commit would call every file absent.
    for (const std::string& name : absent_) cache_.note_absent(commit_, name);
  }

 private:
  bool has(const std::string& name) const { return is_present(folder() / name); }
  bool has_config() const { return has("config.json") || has("adapter_config.json"); }

  bool has_weights() const {
    if (has("model.safetensors") || has("adapter_model.safetensors")) return true;
    return has(hub_index_name) && std::ranges::all_of(shards_listed_in(folder() / hub_index_name),
                                                      [&](const std::string& shard) { return has(shard); });
  }

  bool has_essentials() const {
    if (options_.files == HubFiles::config || !has_config()) return has_config();
    return options_.files == HubFiles::tokenizer ? has("tokenizer.json") || has_weights() : has_weights();
  }

  std::optional<HubFile> look_up(const std::string& revision, const std::string& name) {
    check(!is_hub_offline(), "HF_HUB_OFFLINE is set, and ", repository_, " is not complete in the cache at ",
          hub_cache_root());
    if (!server_) server_.emplace(repository_);
    return server_->look_up(revision, name);
  }

  [[noreturn]] void refuse_without_config() const {
    fail("the hub has no config.json or adapter_config.json for ", repository_, " at '", options_.revision,
         "' (HTTP 404); check the name");
  }

  std::string newest_commit() {
    for (const char* name : hub_config_names)
      if (const std::optional<HubFile> file = look_up(options_.revision, name)) return file->commit;
    refuse_without_config();
  }

  /// Another program may have cached a model without noting which files it lacks. That needs no hub to be
  /// used.
  std::optional<HubFile> look_up_unless_cut_off(const std::string& name) {
    if (is_cut_off_) return std::nullopt;
    try {
      std::optional<HubFile> file = look_up(commit_, name);
      if (!file) absent_.push_back(name);
      return file;
    } catch (const Error& error) {
      if (!is_usable_) throw;
      if (!is_hub_offline())
        write_log(LogLevel::warning, concat(error.what(), "; using the files in the cache"));
      is_cut_off_ = true;
      return std::nullopt;
    }
  }

  /// Whether the snapshot has the file afterwards.
  bool fetch(const std::string& name) {
    if (has(name) || cache_.is_absent(commit_, name)) return has(name);
    const std::optional<HubFile> file = look_up_unless_cut_off(name);
    if (!file) return false;
    const HubBlob& blob = file->blob;
    const File lock = cache_.lock_blob(blob.hash);
    if (!is_present(cache_.blob(blob.hash))) {
      server_->download(name, *file, cache_.blob(blob.hash), [&](std::uint64_t bytes) {
        if (options_.progress) options_.progress(name, bytes, blob.bytes);
      });
    }
    cache_.link(commit_, name, blob.hash);
    return true;
  }

  void fetch_shards() {
    if (!fetch(hub_index_name)) return;
    for (const std::string& shard : shards_listed_in(folder() / hub_index_name))
      check(fetch(shard), repository_, " lacks ", shard, ", which its ", hub_index_name, " lists");
  }

  void fetch_weights() {
    if (has("adapter_config.json")) fetch("adapter_model.safetensors");
    if (has("config.json") && !fetch("model.safetensors")) fetch_shards();
    check(has_weights(), repository_, " has no weights as safetensors, and no other format is read");
  }

  std::string repository_;
  const HubOptions& options_;
  HubCache cache_;
  std::optional<HubServer> server_;
  std::string commit_;
  std::vector<std::string> absent_;
  /// The cache had what is needed most before anything was fetched.
  bool is_usable_ = false;
  bool is_cut_off_ = false;
};

}  // namespace

bool is_hub_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  // In the cache, two hyphens stand for the slash.
  return slash != std::string_view::npos && is_hub_word(name.substr(0, slash)) &&
         is_hub_word(name.substr(slash + 1)) && name.find("--") == std::string_view::npos;
}

std::filesystem::path hub_folder(std::string_view name, const HubOptions& options) {
  check(is_hub_name(name), "hub_folder: expected a name such as OWNER/NAME, got '", name, "'");
  check(is_hub_revision(options.revision), "hub_folder: expected a branch, a tag or a commit, got '",
        options.revision, "'");
  HubSnapshot snapshot(name, options);
  snapshot.complete();
  return snapshot.folder();
}

}  // namespace halftape::io
