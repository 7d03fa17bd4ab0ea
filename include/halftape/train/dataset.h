#pragma once

#include <halftape/tensor.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

class Tokenizer;

struct Batch {
  Tensor inputs;
  Tensor targets;
  /// For rows that hold several documents: each input's position in its own, as `i32`.
  Tensor positions = {};
};

struct BatchOptions {
  std::int64_t batch = 1;
  std::int64_t length = 1;
  /// Rows start at random places. Otherwise batch i holds tokens i * batch * length onwards, wrapping
  /// round when no whole batch is left.
  bool shuffle = true;
  std::uint64_t seed = 0;
  Device device = {};
  /// When given, a token that is not below it is an error.
  std::optional<std::int64_t> vocab = {};
  /// The batch is this rank's share of one that has `ranks` times as many rows.
  int rank = 0;
  int ranks = 1;
  /// So many batches in turn hold the rows of one that is so many times as large.
  std::int64_t accumulate = 1;
};

/// A sequence of tokens from which to cut batches for next-token prediction.
class TokenDataset {
 public:
  /// Each byte is a token. A UTF-8 byte-order mark is dropped and line ends become LF, so that a text gives
  /// the same tokens wherever it was saved. `name` is for messages.
  static TokenDataset from_text(std::string text, std::string name = "the text");
  static TokenDataset from_text_file(const std::filesystem::path& path);
  /// The same with a tokenizer's tokens. They wait in a temporary file, so they may be larger than memory. An
  /// archive is an error.
  static TokenDataset from_text(std::string text, const Tokenizer& tokenizer, std::string name = "the text");
  static TokenDataset from_text_file(const std::filesystem::path& path, const Tokenizer& tokenizer);

  /// Maps a token file of NumPy, llm.c or nanoGPT, which may be larger than memory.
  static TokenDataset from_token_file(const std::filesystem::path& path);
  /// A token file if its header says so or its name ends in `.bin` or `.npy`, else text. An archive is an
  /// error.
  static TokenDataset from_file(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  std::int64_t size() const { return size_; }
  bool is_text() const { return is_text_; }
  std::int64_t operator[](std::int64_t index) const;
  /// From the size and some tokens spread through it: enough to notice that other data has taken its place.
  std::string fingerprint() const;

  /// The rest, and the last `share` of the tokens. Each gets at least one.
  std::pair<TokenDataset, TokenDataset> split(double share) const;

  /// Throws unless there are tokens for one batch, and a model with this vocabulary knows the first 2^25.
  /// `BatchOptions::vocab` covers the rest.
  void check_fits(const BatchOptions& options, std::int64_t vocab) const;
  /// Inputs and targets [batch, length], the targets one token on. It depends on nothing but its arguments.
  Batch batch(std::int64_t index, const BatchOptions& options) const;
  /// The same for `options.batch` rows that follow one another, with the data cut into rows from its start.
  Batch rows_from(std::int64_t first_row, const BatchOptions& options) const;

 private:
  using Reader = std::function<std::vector<std::int64_t>(std::int64_t first, std::int64_t count)>;

  TokenDataset(Reader read, std::int64_t size, std::string name, bool is_text = false);
  std::vector<std::int64_t> known_tokens(std::int64_t first, std::int64_t count, std::int64_t vocab) const;
  void check_length(const BatchOptions& options) const;
  Batch rows_at(const std::vector<std::int64_t>& starts, const BatchOptions& options) const;

  Reader read_;
  std::int64_t size_;
  std::string name_;
  bool is_text_;
};

}  // namespace halftape::train
#pragma GCC visibility pop
