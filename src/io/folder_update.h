#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/file.h"

namespace halftape::io {

/// Replaces several files of a folder as one, and leaves its other files alone.
///
/// They are written into `.saving`. Renaming that to `.saved` is the commit, after which they move to their
/// places. If the process dies before the commit the old files stand. If it dies after, `latest` finds the
/// new ones wherever they are, and the next update finishes moving them.
class FolderUpdate {
 public:
  explicit FolderUpdate(const Path& folder);
  /// Without a commit, discards what was written.
  ~FolderUpdate();
  FolderUpdate(const FolderUpdate&) = delete;
  FolderUpdate& operator=(const FolderUpdate&) = delete;

  /// Where to write the new files, which may be in subfolders.
  const Path& drafts() const { return drafts_; }
  /// Has the commit remove the folder's file of that name, unless a draft has taken its place.
  void remove(const Path& name) const;
  void commit() const;

 private:
  File folder_;
  Path drafts_;
};

/// While it lives, an update of the folder waits, so all that is read is of one version. These may nest.
class FolderReading {
 public:
  /// A folder that cannot be opened is left for the reader to report.
  explicit FolderReading(const Path& folder);

 private:
  std::optional<File> folder_;
};

/// Moves into place what a killed update had committed, unless another process has the folder.
void finish_update(const Path& folder);

/// The files under a folder and its subfolders, relative to it and sorted: the first `most` that are found,
/// and none from a hidden subfolder.
std::vector<Path> latest_files(const Path& folder, std::size_t most);

/// Where to read the folder's file of that name.
Path latest(const Path& folder, const Path& name);

}  // namespace halftape::io
