#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/file.h"

namespace halftape::io {

/// One file of one commit, as the hub describes it.
struct HubBlob {
  /// Git's SHA-1 of a small file, or the SHA-256 of a large one.
  std::string hash;
  std::uint64_t bytes = 0;

  bool matches(const File& file) const;
};

/// Whether a commit or a blob can have this name. Nothing else from a reply becomes part of a path.
bool is_commit_hash(std::string_view text);
bool is_blob_hash(std::string_view text);

/// One repository's part of the cache, in the layout of the huggingface_hub package. The files of a snapshot
/// are links to blobs, which are named by their hashes.
class HubCache {
 public:
  HubCache(const Path& root, std::string_view repository);

  std::optional<std::string> commit_of(const std::string& revision) const;
  void pin(const std::string& revision, const std::string& commit) const;

  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  Path blob(const std::string& hash) const { return folder_ / "blobs" / hash; }
  /// Until the result ends, others who would download this blob wait.
  File lock_blob(const std::string& hash) const;
  void link(const std::string& commit, const std::string& file, const std::string& hash) const;

  /// Whether the hub has said that this commit lacks the file.
  bool is_absent(const std::string& commit, const std::string& file) const;
  void note_absent(const std::string& commit, const std::string& file) const;

 private:
  Path folder_;
  Path locks_;
};

}  // namespace halftape::io
