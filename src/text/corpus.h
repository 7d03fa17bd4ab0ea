#pragma once

#include <halftape/train/records.h>

#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "core/export.h"

namespace halftape::train {

/// The longest row that is chosen for the user.
inline constexpr std::int64_t longest_default_row = 2048;

/// Any data file as rows for a model: one stream of tokens cut up, or records packed together.
class HT_EXPORT Corpus {
 public:
  /// With no `format`, text is read as bytes.
  static Corpus open(const std::filesystem::path& path, const std::optional<TextFormat>& format);
  explicit Corpus(std::variant<TokenDataset, RecordDataset> data) : data_(std::move(data)) {}

  /// The rest, and `share` of it.
  std::pair<Corpus, Corpus> split(double share, std::uint64_t seed) const;
  /// A row's length, up to `most`, at which no record is cut, or at which a stream has `rows` rows.
  std::int64_t suitable_length(std::int64_t most, std::int64_t rows) const;
  /// Comes before all that follows. It warns of records that are cut or left out.
  void arrange(const BatchOptions& options);

  /// Null if it is of the other kind.
  const TokenDataset* stream() const { return std::get_if<TokenDataset>(&data_); }
  const RecordDataset* records() const { return std::get_if<RecordDataset>(&data_); }
  const PackedRows* packed() const { return packed_ ? &*packed_ : nullptr; }

  const std::string& name() const;
  std::string fingerprint() const;
  std::int64_t rows() const;
  /// A stream's rows start at random places, so there an epoch is as many tokens as it has.
  double steps_per_epoch(const BatchOptions& options) const;
  Batch batch(std::int64_t index, const BatchOptions& options) const;
  Batch rows_from(std::int64_t first_row, const BatchOptions& options) const;

 private:
  std::variant<TokenDataset, RecordDataset> data_;
  std::optional<PackedRows> packed_;
  std::int64_t length_ = 1;
};

}  // namespace halftape::train
