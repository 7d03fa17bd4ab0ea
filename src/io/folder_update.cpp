#include "io/folder_update.h"

#include <limits>
#include <set>
#include <system_error>

#include "core/check.h"

namespace halftape::io {
namespace {

constexpr const char* committed_name = ".saved";
/// Among the drafts, it has an empty file for each that is to go.
constexpr const char* removals_name = ".removed";
constexpr std::size_t all_files = std::numeric_limits<std::size_t>::max();

File make_and_open(const Path& folder) {
  make_folders(folder);
  return File::open_folder(folder);
}

void discard(const Path& folder) {
  std::error_code ignored;
  remove_all(folder, ignored);
}

/// Breadth first, so that a limit cuts off the deepest. Links to folders are not followed.
std::vector<Path> files_under(const Path& root, std::size_t most, std::error_code& error) {
  std::vector<Path> files;
  std::vector<Path> folders(is_present(root) ? 1 : 0);
  for (std::size_t next = 0; next < folders.size(); ++next) {
    std::error_code failure;
    for (std::filesystem::directory_iterator entry(root / folders[next], failure), end;
         entry != end && files.size() < most && folders.size() < most; entry.increment(failure)) {
      std::error_code ignored;
      const Path name = entry->path().filename();
      if (entry->is_regular_file(ignored))
        files.push_back(folders[next] / name);
      else if (entry->is_directory(ignored) && !entry->is_symlink(ignored) && !name.string().starts_with('.'))
        folders.push_back(folders[next] / name);
    }
    if (failure) error = failure;
  }
  return files;
}

/// `folder` is locked. Each step can be taken again after a kill.
void move_into_place(const File& folder) {
  const Path committed = folder.path() / committed_name;
  if (!is_present(committed)) return;
  std::error_code error;
  const std::vector<Path> removals = files_under(committed / removals_name, all_files, error);
  const std::vector<Path> files = files_under(committed, all_files, error);
  check(!error, "cannot read ", committed, ": ", error.message());
  for (const Path& name : removals) {
    remove(folder.path() / name, error);
    check(!error, "cannot remove ", folder.path() / name, ": ", error.message());
  }
  std::set<Path> changed{folder.path()};
  for (const Path& name : files) {
    make_folders(*changed.insert((folder.path() / name).parent_path()).first);
    move_file(committed / name, folder.path() / name);
  }
  for (const Path& parent : changed) File::open_folder(parent).sync();
  discard(committed);
}

}  // namespace

FolderUpdate::FolderUpdate(const Path& folder) : folder_(make_and_open(folder)), drafts_(folder / ".saving") {
  folder_.lock();
  move_into_place(folder_);
  discard(drafts_);
  make_folders(drafts_);
}

FolderUpdate::~FolderUpdate() { discard(drafts_); }

void FolderUpdate::remove(const Path& name) const {
  if (is_present(drafts_ / name)) return;
  const Path marker = drafts_ / removals_name / name;
  make_folders(marker.parent_path());
  replace_file(marker, "");
}

void FolderUpdate::commit() const {
  move_file(drafts_, folder_.path() / committed_name);
  folder_.sync();
  move_into_place(folder_);
}

FolderReading::FolderReading(const Path& folder) {
  if (std::error_code error; !is_directory(folder, error)) return;
  try {
    folder_.emplace(File::open_folder(folder)).lock_shared();
  } catch (const Error&) {
    // Its files may be readable all the same.
  }
}

void finish_update(const Path& folder) {
  if (!is_present(folder / committed_name)) return;
  if (const File locked = File::open_folder(folder); locked.try_lock()) move_into_place(locked);
}

std::vector<Path> latest_files(const Path& folder, std::size_t most) {
  std::set<Path> names;
  std::error_code unreadable;
  for (const Path& root : {folder / committed_name, folder}) {
    for (const Path& name : files_under(root, most, unreadable)) {
      if (is_present(latest(folder, name))) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

Path latest(const Path& folder, const Path& name) {
  const Path committed = folder / committed_name;
  const bool changed = is_present(committed / name) || is_present(committed / removals_name / name);
  return (changed ? committed : folder) / name;
}

}  // namespace halftape::io
