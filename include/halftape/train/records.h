#pragma once

#include <halftape/train/chat.h>
#include <halftape/train/dataset.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

/// Whether the name ends in `.jsonl` or `.json`, in any letter case.
bool is_record_file(const std::filesystem::path& path);

/// Hands over the file's records in order, holding one at a time. A record has `messages`, ShareGPT's
/// `conversations`, Alpaca's `instruction` and `output`, `prompt` and `completion`, or `text`. A bad record's
/// error gives its line.
void read_records(const std::filesystem::path& path, const TextFormat& format,
                  const std::function<void(const Example&)>& take);

/// A file's records as tokens. They wait in a temporary file, so they may be larger than memory.
class RecordDataset {
 public:
  static RecordDataset from_file(const std::filesystem::path& path, const TextFormat& format);

  const std::string& name() const;
  std::int64_t size() const;
  /// In tokens.
  std::int64_t longest() const;
  Example operator[](std::int64_t index) const;
  /// From every token and label.
  std::string fingerprint() const;

  /// The rest, and `share` of the records, drawn by `seed`. Each gets at least one.
  std::pair<RecordDataset, RecordDataset> split(double share, std::uint64_t seed) const;

 private:
  friend class PackedRows;
  struct Entry;
  struct Records;
  explicit RecordDataset(Records records);

  std::int64_t tokens_in(std::int64_t index) const;
  /// The learnt ones among a record's first tokens. The very first follows nothing, so it is no target.
  std::int64_t targets_in(std::int64_t index, std::int64_t most_tokens) const;
  Example start_of(std::int64_t index, std::int64_t most_tokens) const;

  std::shared_ptr<const Records> records_;
};

struct PackingReport {
  std::int64_t records = 0;
  /// Those longer than a row, which lost their ends.
  std::int64_t cut = 0;
  /// Those left out because no label of theirs counts, at least not within a row.
  std::int64_t nothing_to_learn = 0;
  /// In the rows, without padding, and those of them that are targets.
  std::int64_t tokens = 0;
  std::int64_t learnt_tokens = 0;
};

/// Whole records side by side in rows of one length, so that every batch has the same shape. A batch's
/// `positions` start again with each record, which keeps attention inside it.
class PackedRows {
 public:
  /// `seed` decides which records share a row. It is an error if no record has anything to learn.
  PackedRows(RecordDataset records, std::int64_t length, std::uint64_t seed = 0);

  std::int64_t size() const;
  const PackingReport& report() const;

  /// The steps that show every row once. The last one is filled up with rows in which nothing counts.
  std::int64_t steps_per_epoch(const BatchOptions& options) const;
  /// As `TokenDataset::batch`, going through the rows in a new order in each epoch if `options.shuffle`.
  /// `options.length` must be that of the rows.
  Batch batch(std::int64_t index, const BatchOptions& options) const;
  /// `options.batch` rows in their stored order. Nothing counts in those past the last.
  Batch rows_from(std::int64_t first_row, const BatchOptions& options) const;

 private:
  Batch rows_at(const std::vector<std::int64_t>& rows, const BatchOptions& options) const;

  RecordDataset records_;
  std::int64_t length_;
  /// The records of each row.
  std::vector<std::vector<std::int64_t>> rows_;
  PackingReport report_;
};

}  // namespace halftape::train
#pragma GCC visibility pop
