#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/export.h"

// Every failure here is an `Error` that names the file and gives the system's reason.

namespace halftape::io {

using Path = std::filesystem::path;

class File {
 public:
  /// A regular file.
  static File open(const Path& path);
  static File create(const Path& path);
  static File append_to(const Path& path);
  static File open_folder(const Path& path);
  /// For reading and writing, in `TMPDIR`. It has no name, so it is gone however the process ends.
  static File temporary();

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  std::uint64_t size() const;
  /// All of the bytes, or an error.
  void read(void* destination, std::size_t bytes, std::uint64_t offset) const;
  std::string read(std::size_t bytes, std::uint64_t offset = 0) const;
  /// Pages are read when they are touched. The mapping outlives this object. Null for an empty file.
  std::shared_ptr<const std::byte> map() const;

  void write(std::string_view bytes) const;
  void truncate(std::uint64_t bytes) const;
  /// Returns once what was written would survive a power cut.
  void sync() const;
  /// Until this object ends, others who ask wait.
  void lock() const;
  /// The same, but for others who only read.
  void lock_shared() const;
  /// `lock`, but false if another has the lock.
  bool try_lock() const;

 private:
  File() = default;
  File(Path path, int flags);
  void require(bool succeeded, const char* action) const;

  Path path_;
  int descriptor_ = -1;
};

/// A file of more than `most_bytes` is refused unread.
std::string read_file(const Path& path, std::size_t most_bytes);
bool is_present(const Path& path);
HT_EXPORT void make_folders(const Path& folder);
void move_file(const Path& from, const Path& to);

/// Writes beside `path` and then renames, so that whatever happens it holds all of the old or all of the new.
void replace_file(const Path& path, const std::function<void(const File&)>& write);
void replace_file(const Path& path, std::string_view contents);

}  // namespace halftape::io
