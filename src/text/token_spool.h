#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/file.h"

namespace halftape::train {

/// Numbers of 32 bits in a temporary file. They are read, not mapped, so they never count as the process's
/// memory.
class TokenSpool {
 public:
  std::int64_t size() const { return written_ + std::ssize(unwritten_); }
  void append(std::span<const std::int64_t> values);
  std::vector<std::int64_t> read(std::int64_t first, std::int64_t count) const;

 private:
  io::File file_ = io::File::temporary();
  std::int64_t written_ = 0;
  std::vector<std::int32_t> unwritten_;
};

}  // namespace halftape::train
