#include <halftape/factories.h>
#include <halftape/ops.h>
#include <halftape/train/records.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "text/permutation.h"
#include "train/data_rules.h"

namespace halftape::train {
namespace {

struct PackedRecord {
  std::int64_t index;
  std::int64_t width;
};

/// Best fit, widest first: each record goes into the fullest row that has room. The given order breaks ties.
std::vector<std::vector<std::int64_t>> best_fit_rows(std::vector<PackedRecord> records, std::int64_t length) {
  std::ranges::stable_sort(records, std::greater(), &PackedRecord::width);
  std::vector<std::vector<std::int64_t>> rows;
  std::set<std::pair<std::int64_t, std::size_t>> room_and_row;
  for (const PackedRecord& record : records) {
    auto fit = room_and_row.lower_bound({record.width, 0});
    if (fit == room_and_row.end()) {
      fit = room_and_row.emplace(length, rows.size()).first;
      rows.emplace_back();
    }
    const auto [room, row] = *fit;
    room_and_row.erase(fit);
    rows[row].push_back(record.index);
    if (room - record.width >= records.back().width) room_and_row.emplace(room - record.width, row);
  }
  return rows;
}

std::int64_t packed_rows_per_step(const BatchOptions& options) {
  check_batch_options(options);
  return Shape{options.accumulate, options.ranks, options.batch}.numel();
}

}  // namespace

PackedRows::PackedRows(RecordDataset records, std::int64_t length, std::uint64_t seed)
    : records_(std::move(records)), length_(length), report_{.records = records_.size()} {
  check(length > 0 && std::in_range<std::int32_t>(length),
        "PackedRows: expected a positive length below 2^31, got ", length);
  std::vector<PackedRecord> kept;
  const Permutation order(records_.size(), seed, DrawFor::packing);
  for (std::int64_t place = 0; place < records_.size(); ++place) {
    const std::int64_t index = order[place];
    // The last token is a target but no input, so it takes no place in the row.
    const std::int64_t inputs = records_.tokens_in(index) - 1;
    const std::int64_t targets = records_.targets_in(index, length + 1);
    if (targets == 0) {
      ++report_.nothing_to_learn;
      continue;
    }
    kept.push_back({index, std::min(inputs, length)});
    report_.cut += inputs > length ? 1 : 0;
    report_.tokens += kept.back().width;
    report_.learnt_tokens += targets;
  }
  if (kept.empty()) {
    const bool any_is_cut = records_.longest() > length + 1;
    fail(records_.name(), " has nothing to learn: no record has an answer",
         any_is_cut ? concat(" that starts within a row of ", length, " tokens, and the longest has ",
                             records_.longest())
                    : "");
  }

  // Back towards the file's order, or the first rows would hold only the longest records.
  rows_ = best_fit_rows(std::move(kept), length);
  for (std::vector<std::int64_t>& row : rows_) std::ranges::sort(row);
  std::ranges::sort(rows_);
}

std::int64_t PackedRows::size() const { return std::ssize(rows_); }
const PackingReport& PackedRows::report() const { return report_; }

std::int64_t PackedRows::steps_per_epoch(const BatchOptions& options) const {
  return (size() - 1) / packed_rows_per_step(options) + 1;
}

Batch PackedRows::batch(std::int64_t index, const BatchOptions& options) const {
  check(index >= 0, "batch: expected an index of 0 or more, got ", index);
  const std::int64_t steps = steps_per_epoch(options);
  const std::int64_t step = index / options.accumulate;
  const std::int64_t batch_in_epoch = step % steps * options.accumulate + index % options.accumulate;
  std::vector<std::int64_t> rows(options.batch);
  std::iota(rows.begin(), rows.end(), (batch_in_epoch * options.ranks + options.rank) * options.batch);
  if (options.shuffle) {
    const Permutation order(size(), options.seed, DrawFor::epoch, step / steps);
    for (std::int64_t& row : rows) row = row < size() ? order[row] : row;
  }
  return rows_at(rows, options);
}

Batch PackedRows::rows_from(std::int64_t first_row, const BatchOptions& options) const {
  check_batch_options(options);
  check(first_row >= 0 && first_row < size(), records_.name(), " has ", size(), " rows, so none at ",
        first_row);
  std::vector<std::int64_t> rows(options.batch);
  std::iota(rows.begin(), rows.end(), first_row);
  return rows_at(rows, options);
}

Batch PackedRows::rows_at(const std::vector<std::int64_t>& rows, const BatchOptions& options) const {
  check(options.length == length_, "batch: expected the rows' length of ", length_, ", got ", options.length);
  const std::int64_t vocab = options.vocab.value_or(std::numeric_limits<std::int64_t>::max());
  const Shape shape{std::ssize(rows), length_};
  Tokens inputs(shape.numel());
  Tokens targets(shape.numel(), default_ignore_index);
  std::vector<std::int32_t> positions(shape.numel());
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    if (rows[i] >= size()) continue;
    std::int64_t at = i * length_;
    for (const std::int64_t record : rows_[rows[i]]) {
      const Example example = records_.start_of(record, length_ + 1);
      const std::int64_t largest = std::ranges::max(example.tokens);
      check(largest < vocab, records_.name(), " has the token ", largest, ", outside a vocabulary of ",
            vocab);
      for (std::int32_t position = 0; position + 1 < std::ssize(example.tokens); ++position, ++at) {
        inputs[at] = example.tokens[position];
        targets[at] = example.labels[position + 1];
        positions[at] = position;
      }
    }
  }
  return {from_vector(inputs, shape, {.device = options.device}),
          from_vector(targets, shape, {.device = options.device}),
          from_vector(positions, shape, {.dtype = DType::i32, .device = options.device})};
}

}  // namespace halftape::train
