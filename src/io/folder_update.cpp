#include "io/folder_update.h"

#include <system_error>
#include <vector>

#include "core/check.h"

namespace halftape::io {
namespace {

constexpr const char* committed_name = ".saved";

File make_and_open(const Path& folder) {
  make_folders(folder);
  return File::open_folder(folder);
}

void discard(const Path& folder) {
  std::error_code ignored;
  remove_all(folder, ignored);
}

}  // namespace

FolderUpdate::FolderUpdate(const Path& folder) : folder_(make_and_open(folder)), drafts_(folder / ".saving") {
  folder_.lock();
  move_into_place();
  discard(drafts_);
  make_folders(drafts_);
}

FolderUpdate::~FolderUpdate() { discard(drafts_); }

void FolderUpdate::commit() const {
  move_file(drafts_, folder_.path() / committed_name);
  folder_.sync();
  move_into_place();
}

void FolderUpdate::move_into_place() const {
  const Path committed = folder_.path() / committed_name;
  if (!is_present(committed)) return;
  std::error_code error;
  const std::vector<Path> files(std::filesystem::directory_iterator(committed, error), {});
  check(!error, "cannot read ", committed, ": ", error.message());
  for (const Path& file : files) move_file(file, folder_.path() / file.filename());
  folder_.sync();
  discard(committed);
}

Path latest(const Path& folder, const Path& name) {
  const Path unmoved = folder / committed_name / name;
  return is_present(unmoved) ? unmoved : folder / name;
}

}  // namespace halftape::io
