#include <halftape/tape.h>

#include <map>
#include <sstream>

#include "inspect/labels.h"

namespace halftape {
namespace {

constexpr std::string_view cast_colour = "#d9730d";

/// For the inside of a quoted label, where Graphviz reads both backslashes and entities.
std::string dot_escaped(const std::string& text) {
  std::string safe;
  for (const char c : labels::on_one_line(text)) {
    if (c == '"' || c == '\\') safe += '\\';
    safe += c == '&' ? "&amp;" : std::string(1, c);
  }
  return safe;
}

std::string saved_lines(const std::vector<SavedInfo>& tensors) {
  std::string lines;
  for (const SavedInfo& saved : tensors)
    lines += concat("\\n", labels::state_of(saved), ": ", labels::tensor_of(saved), ", ",
                    format_bytes(saved.bytes));
  return lines;
}

/// By the dearest thing that it does with memory.
std::string_view fill_of(const TapeEntry& entry) {
  const auto saves = [&](Saving how) {
    return std::ranges::any_of(entry.saved,
                               [&](const SavedInfo& saved) { return saved.how == how && !saved.is_weight; });
  };
  if (entry.is_cast) return "#ffe3c2";
  if (saves(Saving::kept)) return "#d3e5fa";
  if (saves(Saving::offloaded)) return "#e8dcf7";
  return saves(Saving::recomputed) ? "#d8f0d5" : "#ffffff";
}

class DotWriter {
 public:
  explicit DotWriter(const Tape& tape) : tape_(tape) {
    for (std::size_t i = 0; i < tape.size(); ++i) contents_[tape[i].segment].entries.push_back(i);
    for (std::size_t i = 0; i < tape.segments().size(); ++i)
      contents_[tape.segments()[i].outer].segments.push_back(i);
  }

  std::string write() {
    out_.imbue(std::locale::classic());
    out_ << "digraph tape {\n"
         << R"(graph [fontname="Helvetica" fontsize=11 ranksep=0.3 label=")" << labels::totals_of(tape_)
         << "\"]\n"
         << R"(node [fontname="Helvetica" fontsize=11 shape=box style="rounded,filled" color="#546e7a"])"
         << '\n'
         << R"(edge [fontname="Helvetica" fontsize=10 color="#546e7a"])" << '\n';
    write_contents(std::nullopt);
    for (std::size_t i = 0; i < tape_.size(); ++i) {
      for (const TapeEntry::Input& input : tape_[i].inputs) write_edge(input, i);
    }
    out_ << "}\n";
    return out_.str();
  }

 private:
  struct Contents {
    std::vector<std::size_t> entries;
    std::vector<std::size_t> segments;
  };

  void write_contents(std::optional<std::size_t> segment) {
    for (const std::size_t entry : contents_[segment].entries) write_entry(entry, tape_[entry]);
    for (const std::size_t inner : contents_[segment].segments) {
      out_ << "subgraph cluster_" << inner << " {\n"
           << R"(graph [style=dashed color="#2e7d32" labelloc=b labeljust=l label="checkpoint)"
           << saved_lines(tape_.segments()[inner].inputs) << "\"]\n";
      write_contents(inner);
      out_ << "}\n";
    }
  }

  void write_entry(std::size_t index, const TapeEntry& entry) {
    const std::string title = entry.name.empty() ? entry.op
                              : entry.is_leaf    ? entry.name
                                                 : concat(entry.op, " (", entry.name, ')');
    out_ << 'n' << index << " [label=\"" << index << ": " << dot_escaped(title);
    for (const TapeEntry::Output& output : entry.outputs) out_ << "\\n" << labels::of(output);
    out_ << saved_lines(entry.saved) << (entry.freed ? "\\nfreed" : "") << "\" fillcolor=\"" << fill_of(entry)
         << '"';
    if (entry.is_leaf) out_ << " shape=ellipse";
    if (entry.is_cast) out_ << " color=\"" << cast_colour << '"';
    out_ << "]\n";
  }

  void write_edge(const TapeEntry::Input& input, std::size_t reader) {
    out_ << 'n' << input.entry << " -> n" << reader << " [";
    if (tape_[input.entry].outputs.size() > 1) out_ << "taillabel=" << input.output << ' ';
    if (input.cast_to)
      out_ << "label=\" as " << *input.cast_to << "\" color=\"" << cast_colour << "\" fontcolor=\""
           << cast_colour << '"';
    out_ << "]\n";
  }

  const Tape& tape_;
  /// What is directly inside each segment, and outside them all.
  std::map<std::optional<std::size_t>, Contents> contents_;
  std::ostringstream out_;
};

}  // namespace

std::string to_graphviz(const Tape& tape) { return DotWriter(tape).write(); }

}  // namespace halftape
