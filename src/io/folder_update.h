#pragma once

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

  /// Where to write the new files.
  const Path& drafts() const { return drafts_; }
  void commit() const;

 private:
  void move_into_place() const;

  File folder_;
  Path drafts_;
};

/// Where to read the folder's file of that name.
Path latest(const Path& folder, const Path& name);

}  // namespace halftape::io
