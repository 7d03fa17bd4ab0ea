#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "io/file.h"

namespace halftape::train {

/// Keeps the order of keys, which a template's output shows.
using RecordJson = nlohmann::ordered_json;

inline constexpr std::uint64_t max_record_bytes = std::uint64_t{16} << 20;
inline constexpr std::size_t max_record_depth = 32;

/// Finds the JSON objects in a file, whether they follow one another or stand in a list.
class RecordFile {
 public:
  explicit RecordFile(const io::Path& path);

  /// Nothing after the last.
  std::optional<RecordJson> next();
  /// For messages: the file, and the line on which the latest record starts.
  std::string place() const;

 private:
  class Bytes;

  bool at_end() const { return offset_ == size_; }
  char peek() const { return block_[offset_ - block_offset_]; }
  void advance();
  bool skip(std::string_view text);
  RecordJson parse_object();

  io::File file_;
  std::uint64_t size_;
  std::uint64_t offset_ = 0;
  std::string block_;
  std::uint64_t block_offset_ = 0;
  /// The last byte taken, and its line.
  char last_ = '\n';
  std::int64_t line_ = 0;

  std::int64_t record_line_ = 1;
  std::uint64_t record_offset_ = 0;
  bool in_list_ = false;
};

}  // namespace halftape::train
