#include "text/corpus.h"

#include <algorithm>
#include <bit>

#include "core/check.h"
#include "core/log.h"
#include "io/token_file.h"

namespace halftape::train {
namespace {

/// Shorter rows would give a step few records, and the matmuls few rows.
constexpr std::int64_t shortest_packed_row = 512;

void warn_of_lost_records(const std::string& name, const PackingReport& report, std::int64_t length) {
  if (report.cut > 0) {
    write_log(LogLevel::warning, concat(report.cut, " of the ", report.records, " records in ", name,
                                        " are longer than a row of ", length,
                                        " tokens, and are cut; a larger --seq keeps more"));
  }
  if (report.nothing_to_learn > 0) {
    write_log(LogLevel::warning,
              concat(report.nothing_to_learn, " of the ", report.records, " records in ", name,
                     " have nothing to learn within ", length, " tokens, and are left out"));
  }
}

void warn_if_it_looks_like_records(const std::filesystem::path& path) {
  const io::File file = io::File::open(path);
  std::string start = file.read(std::min<std::uint64_t>(file.size(), 64));
  std::erase_if(start, [](unsigned char byte) { return byte <= ' ' || byte > 127; });
  if (start.starts_with("{\"") || start.starts_with("[{\""))
    write_log(LogLevel::warning,
              concat(path, " looks like JSON but is read as text; for records, name it .jsonl"));
}

}  // namespace

Corpus Corpus::open(const std::filesystem::path& path, const std::optional<TextFormat>& format) {
  if (io::is_token_file(path)) return Corpus(TokenDataset::from_file(path));
  if (format) {
    if (!is_record_file(path)) warn_if_it_looks_like_records(path);
    return is_record_file(path) ? Corpus(RecordDataset::from_file(path, *format))
                                : Corpus(TokenDataset::from_text_file(path, format->tokenizer()));
  }
  Corpus bytes(TokenDataset::from_file(path));
  if (is_record_file(path))
    write_log(LogLevel::warning,
              concat(path, " is read as raw text; records need a model with a tokenizer.json"));
  return bytes;
}

std::pair<Corpus, Corpus> Corpus::split(double share, std::uint64_t seed) const {
  const auto both = [](auto parts) { return std::pair(Corpus(parts.first), Corpus(parts.second)); };
  return stream() != nullptr ? both(stream()->split(share)) : both(records()->split(share, seed));
}

std::int64_t Corpus::suitable_length(std::int64_t most, std::int64_t rows) const {
  if (stream() != nullptr) return std::clamp<std::int64_t>((stream()->size() - 1) / rows, 1, most);
  const auto inputs = static_cast<std::uint64_t>(std::max(records()->longest() - 1, shortest_packed_row));
  return std::min(static_cast<std::int64_t>(std::bit_ceil(inputs)), most);
}

void Corpus::arrange(const BatchOptions& options) {
  length_ = options.length;
  if (stream() != nullptr) return stream()->check_fits(options, options.vocab.value());
  packed_.emplace(*records(), options.length, options.seed);
  warn_of_lost_records(name(), packed_->report(), options.length);
}

const std::string& Corpus::name() const { return stream() != nullptr ? stream()->name() : records()->name(); }
std::string Corpus::fingerprint() const {
  return stream() != nullptr ? stream()->fingerprint() : records()->fingerprint();
}
std::int64_t Corpus::rows() const { return packed_ ? packed_->size() : (stream()->size() - 1) / length_; }

double Corpus::steps_per_epoch(const BatchOptions& options) const {
  if (packed_) return static_cast<double>(packed_->steps_per_epoch(options));
  return static_cast<double>(rows()) / static_cast<double>(options.batch * options.ranks) /
         static_cast<double>(options.accumulate);
}

Batch Corpus::batch(std::int64_t index, const BatchOptions& options) const {
  return packed_ ? packed_->batch(index, options) : stream()->batch(index, options);
}

Batch Corpus::rows_from(std::int64_t first_row, const BatchOptions& options) const {
  return packed_ ? packed_->rows_from(first_row, options) : stream()->rows_from(first_row, options);
}

}  // namespace halftape::train
