#include <halftape/ops.h>
#include <halftape/train/records.h>

#include <algorithm>

#include "io/crc32c.h"
#include "text/permutation.h"
#include "text/record_formats.h"
#include "text/token_spool.h"
#include "train/data_rules.h"

namespace halftape::train {
namespace {

/// A label is its token or nothing, so the spool keeps one number: the token, complemented if it is not
/// learnt.
Tokens spooled_form(const Example& example) {
  Tokens values = example.tokens;
  for (std::size_t i = 0; i < values.size(); ++i)
    if (example.labels[i] == default_ignore_index) values[i] = ~values[i];
  return values;
}

Example unspooled_form(const Tokens& values) {
  Example example{values, values};
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] >= 0) continue;
    example.tokens[i] = ~values[i];
    example.labels[i] = default_ignore_index;
  }
  return example;
}

std::int64_t target_count(const Example& example) {
  if (example.labels.empty()) return 0;
  return std::count_if(example.labels.begin() + 1, example.labels.end(),
                       [](std::int64_t label) { return label != default_ignore_index; });
}

template <class Number>
std::uint32_t checksum_of_numbers(const std::vector<Number>& numbers) {
  return io::crc32c({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)});
}

}  // namespace

bool is_record_file(const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".jsonl" || extension == ".json";
}

void read_records(const std::filesystem::path& path, const TextFormat& format,
                  const std::function<void(const Example&)>& take) {
  RecordFile file(path);
  std::optional<RecordJson> record = file.next();
  check(record.has_value(), path, " has no records");
  for (; record; record = file.next()) {
    Example example;
    try {
      example = example_of_record(*record, format);
    } catch (const Error& error) {
      fail(file.place(), ": ", error.what());
    }
    take(example);
  }
}

struct RecordDataset::Entry {
  std::int64_t first;
  std::int32_t tokens;
  std::int32_t targets;
  std::uint32_t checksum;
};

struct RecordDataset::Records {
  std::string name;
  std::shared_ptr<const TokenSpool> spool;
  std::vector<Entry> entries = {};
};

RecordDataset RecordDataset::from_file(const std::filesystem::path& path, const TextFormat& format) {
  const auto spool = std::make_shared<TokenSpool>();
  Records records{concat(path), spool};
  read_records(path, format, [&](const Example& example) {
    const Tokens values = spooled_form(example);
    records.entries.push_back({spool->size(), static_cast<std::int32_t>(values.size()),
                               static_cast<std::int32_t>(target_count(example)),
                               checksum_of_numbers(values)});
    spool->append(values);
  });
  return RecordDataset(std::move(records));
}

RecordDataset::RecordDataset(Records records)
    : records_(std::make_shared<const Records>(std::move(records))) {}

const std::string& RecordDataset::name() const { return records_->name; }
std::int64_t RecordDataset::size() const { return std::ssize(records_->entries); }
std::int64_t RecordDataset::longest() const {
  return std::ranges::max(records_->entries, {}, &Entry::tokens).tokens;
}
std::int64_t RecordDataset::tokens_in(std::int64_t index) const { return records_->entries[index].tokens; }

std::int64_t RecordDataset::targets_in(std::int64_t index, std::int64_t most_tokens) const {
  return tokens_in(index) <= most_tokens ? records_->entries[index].targets
                                         : target_count(start_of(index, most_tokens));
}

Example RecordDataset::start_of(std::int64_t index, std::int64_t most_tokens) const {
  return unspooled_form(
      records_->spool->read(records_->entries[index].first, std::min(tokens_in(index), most_tokens)));
}

Example RecordDataset::operator[](std::int64_t index) const {
  check(index >= 0 && index < size(), name(), " has ", size(), " records, so none at ", index);
  return start_of(index, tokens_in(index));
}

std::string RecordDataset::fingerprint() const {
  std::vector<std::uint32_t> checksums(size());
  std::ranges::transform(records_->entries, checksums.begin(), &Entry::checksum);
  return concat(size(), '-', std::hex, checksum_of_numbers(checksums));
}

std::pair<RecordDataset, RecordDataset> RecordDataset::split(double share, std::uint64_t seed) const {
  std::vector<bool> is_held_out(size());
  const Permutation order(size(), seed, DrawFor::split);
  for (std::int64_t place = held_out_count(size(), share, name(), "records"); place-- > 0;)
    is_held_out[order[place]] = true;
  Records rest{"the training part of " + name(), records_->spool};
  Records held_out{"the held-out part of " + name(), records_->spool};
  for (std::int64_t i = 0; i < size(); ++i)
    (is_held_out[i] ? held_out : rest).entries.push_back(records_->entries[i]);
  return {RecordDataset(std::move(rest)), RecordDataset(std::move(held_out))};
}

}  // namespace halftape::train
