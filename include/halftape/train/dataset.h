#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <filesystem>
#include <string>

namespace halftape::train {

struct Batch {
  Tensor inputs;
  Tensor targets;
};

struct BatchOptions {
  std::int64_t batch = 1;
  std::int64_t length = 1;
  /// Rows start at random places. Otherwise batch i holds tokens i * batch * length onwards, wrapping
  /// round when no whole batch is left.
  bool shuffle = true;
  std::uint64_t seed = 0;
  Device device = {};
};

/// A sequence of tokens from which to cut batches for next-token prediction.
class TokenDataset {
 public:
  /// Each byte is a token. A UTF-8 byte-order mark is dropped and line ends become LF, so that a text gives
  /// the same tokens wherever it was saved. `name` is for messages.
  static TokenDataset from_text(std::string text, std::string name = "the text");
  static TokenDataset from_text_file(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  std::int64_t size() const { return static_cast<std::int64_t>(bytes_.size()); }
  std::int64_t operator[](std::int64_t index) const;

  /// Throws unless there are tokens for one batch, and a model with this vocabulary knows them all.
  void check_fits(const BatchOptions& options, std::int64_t vocab) const;
  /// Inputs and targets [batch, length], the targets one token on. It depends on nothing but its arguments.
  Batch batch(std::int64_t index, const BatchOptions& options) const;

 private:
  TokenDataset(std::string bytes, std::string name) : bytes_(std::move(bytes)), name_(std::move(name)) {}
  void check_length(const BatchOptions& options) const;

  std::string bytes_;
  std::string name_;
};

}  // namespace halftape::train
