#include <halftape/tape.h>

#include <algorithm>
#include <array>
#include <ostream>

#include "inspect/labels.h"

namespace halftape {
namespace {

class TapeTable {
 public:
  explicit TapeTable(const Tape& tape) : tape_(tape), announced_(tape.segments().size()) {
    for (std::size_t i = 0; i < tape.size(); ++i) add_entry(i, tape[i]);
  }

  void print(std::ostream& out) const {
    const Row heading{"#", "op", "name", "inputs", "result", "saved", "bytes", "how"};
    std::array<std::size_t, columns> widths{};
    for (const Row& row : rows_) {
      for (int i = 0; i < columns; ++i) widths[i] = std::max(widths[i], width_of(row[i]));
    }
    const auto print_row = [&](const Row& row) {
      std::string line;
      for (int i = 0; i < columns; ++i) {
        if (widths[i] == 0) continue;
        const std::string padding(std::max(widths[i], heading[i].size()) - width_of(row[i]), ' ');
        line += (i == number || i == bytes ? padding + row[i] : row[i] + padding) + "  ";
      }
      out << line.erase(line.find_last_not_of(' ') + 1) << '\n';
    };
    if (!rows_.empty()) print_row(heading);
    std::ranges::for_each(rows_, print_row);
  }

 private:
  enum Column { number, op, name, inputs, result, saved, bytes, how, columns };
  using Row = std::array<std::string, columns>;

  /// In UTF-8 characters.
  static std::size_t width_of(const std::string& text) {
    return std::ranges::count_if(text, [](unsigned char c) { return (c & 0xC0) != 0x80; });
  }

  /// A bar for each checkpoint around an op.
  std::string margin(std::optional<std::size_t> segment) const {
    std::string bars;
    for (; segment; segment = tape_.segments()[*segment].outer) bars += "| ";
    return bars;
  }

  std::string inputs_of(const TapeEntry& entry) const {
    std::string text;
    for (const TapeEntry::Input& input : entry.inputs) {
      text += concat(text.empty() ? "" : ", ", input.entry);
      if (tape_[input.entry].outputs.size() > 1) text += concat('.', input.output);
      if (input.cast_to) text += concat(" as ", *input.cast_to);
    }
    return text;
  }

  /// The first result and the first saved tensor go on `row`, and the others beneath it.
  void add_rows(Row row, const std::string& bars, const std::vector<TapeEntry::Output>& outputs,
                const std::vector<SavedInfo>& tensors) {
    for (std::size_t i = 0; i < std::max({std::size_t{1}, outputs.size(), tensors.size()}); ++i) {
      if (i < outputs.size()) row[result] = labels::of(outputs[i]);
      if (i < tensors.size()) {
        row[saved] = labels::tensor_of(tensors[i]);
        row[bytes] = format_bytes(tensors[i].bytes);
        row[how] = labels::state_of(tensors[i]);
      }
      rows_.push_back(std::exchange(row, {"", bars}));
    }
  }

  void announce(std::optional<std::size_t> index) {
    if (!index || announced_[*index]) return;
    announced_[*index] = true;
    const TapeSegment& segment = tape_.segments()[*index];
    announce(segment.outer);
    add_rows({"", margin(segment.outer) + "checkpoint"}, margin(index), {}, segment.inputs);
  }

  void add_entry(std::size_t index, const TapeEntry& entry) {
    announce(entry.segment);
    const std::string bars = margin(entry.segment);
    Row row{concat(index), bars + labels::on_one_line(entry.op), labels::on_one_line(entry.name),
            inputs_of(entry)};
    if (entry.freed) row[how] = "freed";
    add_rows(std::move(row), bars, entry.outputs, entry.saved);
  }

  const Tape& tape_;
  std::vector<bool> announced_;
  std::vector<Row> rows_;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tape& tape) {
  TapeTable(tape).print(out);
  return out << labels::totals_of(tape);
}

}  // namespace halftape
