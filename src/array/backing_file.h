#pragma once

#include <halftape/error.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "core/export.h"

namespace halftape {

/// Weights can no longer be read from their file. What was trained is still good.
class HT_EXPORT LostFile : public Error {
 public:
  using Error::Error;
};

/// A file in which arrays wait. It is read with `pread`: mapped pages would count as resident, and a file
/// that was cut short would kill the process.
class HT_EXPORT BackingFile {
 public:
  /// Someone else's file, which must stay as it is now. It keeps its own copy of the descriptor.
  BackingFile(int descriptor, std::string name);
  /// One with no name, in the temporary folder.
  static std::shared_ptr<BackingFile> temporary(std::size_t bytes);
  ~BackingFile();
  BackingFile(const BackingFile&) = delete;
  BackingFile& operator=(const BackingFile&) = delete;

  bool is_temporary() const { return is_temporary_; }
  void read(void* destination, std::size_t bytes, std::uint64_t offset) const;
  void write(const void* source, std::size_t bytes, std::uint64_t offset) const;

 private:
  /// Its size and the time of its last write.
  std::string stamp() const;

  int descriptor_;
  std::string name_;
  std::string first_stamp_;
  bool is_temporary_ = false;
};

/// Where a tensor's bytes start.
struct FilePlace {
  std::shared_ptr<BackingFile> file = nullptr;
  std::uint64_t offset = 0;
};

}  // namespace halftape
