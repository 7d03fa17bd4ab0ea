#include <halftape/train/records.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "fuzz/targets.h"
#include "support/record_format.h"

// The input is a file of records. Its size chooses the length of a row.

namespace halftape::fuzz {
namespace {

/// For a file that was accepted: its records as the JSON library alone reads them, one a line.
std::string plain_json_lines(std::string_view file) {
  std::istringstream stream{std::string(file)};
  std::string lines;
  for (int next = stream.peek(); next != EOF; next = stream.peek()) {
    if (next != '{') {
      stream.ignore();
      continue;
    }
    nlohmann::ordered_json record;
    stream >> record;
    lines += record.dump() + '\n';
  }
  return lines;
}

/// Inputs, then targets.
using PackedStretch = std::pair<train::Tokens, train::Tokens>;

bool teaches(const PackedStretch& stretch) {
  return std::ranges::any_of(stretch.second,
                             [](std::int64_t target) { return target != default_ignore_index; });
}

void check_packing(const train::RecordDataset& records, std::int64_t length) {
  std::vector<PackedStretch> expected;
  for (std::int64_t i = 0; i < records.size(); ++i) {
    const auto [tokens, labels] = records[i];
    PackedStretch& stretch = expected.emplace_back();
    for (std::int64_t at = 0; at < length && at + 1 < std::ssize(tokens); ++at) {
      stretch.first.push_back(tokens[at]);
      stretch.second.push_back(labels[at + 1]);
    }
  }
  std::erase_if(expected, std::not_fn(teaches));
  const auto rows = unless_refused([&] { return train::PackedRows(records, length); });
  require(rows.has_value() == !expected.empty(), "records are packed just if one has something to learn");
  if (!rows) return;

  const train::Batch epoch = rows->batch(0, {.batch = rows->size(), .length = length});
  const auto inputs = epoch.inputs.to_vector<std::int64_t>();
  const auto targets = epoch.targets.to_vector<std::int64_t>();
  const auto positions = epoch.positions.to_vector<std::int64_t>();
  std::vector<PackedStretch> found;
  for (std::int64_t at = 0; at < std::ssize(inputs); ++at) {
    require(positions[at] == 0 || (at % length > 0 && positions[at] == positions[at - 1] + 1),
            "positions count up within a row");
    if (positions[at] == 0) found.emplace_back();
    found.back().first.push_back(inputs[at]);
    found.back().second.push_back(targets[at]);
  }
  std::erase(found, PackedStretch{{0}, {default_ignore_index}});
  std::ranges::sort(found);
  std::ranges::sort(expected);
  require(found == expected, "an epoch holds each record once, and otherwise only padding");
}

}  // namespace

bool try_records(std::string_view input) {
  static const ScratchFolder folder;
  const CapturedLog warnings;
  const auto read = [](const std::string& file) {
    return train::RecordDataset::from_file(folder.write("data.jsonl", file), train::record_test_format());
  };
  const auto records = unless_refused([&] { return read(std::string(input)); });
  if (!records) return false;
  const auto again = unless_refused([&] { return read(plain_json_lines(input)); });
  require(again && again->fingerprint() == records->fingerprint(), "a plain reading gives the same tokens");
  check_packing(*records, 1 + std::ssize(input) % 64);
  return true;
}

}  // namespace halftape::fuzz
