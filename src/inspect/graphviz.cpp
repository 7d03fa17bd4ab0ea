#include <halftape/tape.h>

#include <map>
#include <set>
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

struct Fill {
  std::string_view colour;
  /// For the key.
  std::string_view meaning;
};

/// By the dearest thing that the op does with memory.
Fill fill_of(const TapeEntry& entry) {
  const auto saves = [&](Saving how) {
    return std::ranges::any_of(entry.saved,
                               [&](const SavedInfo& saved) { return saved.how == how && !saved.is_weight; });
  };
  if (entry.is_cast) return {"#ffe3c2", "a cast"};
  if (saves(Saving::kept)) return {"#d3e5fa", "keeps a tensor"};
  if (saves(Saving::offloaded)) return {"#e8dcf7", "offloads"};
  return saves(Saving::recomputed) ? Fill{"#d8f0d5", "recomputes"} : Fill{"#ffffff", "saves no activation"};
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
         << R"(graph [fontname="Helvetica" fontsize=11 ranksep=0.3 label=)" << caption() << "]\n"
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

  /// The totals, over a key to the colours in use.
  std::string caption() const {
    std::set<std::pair<std::string_view, std::string_view>> fills;
    bool any_cast = false;
    for (const TapeEntry& entry : tape_) {
      if (!entry.is_leaf) fills.emplace(fill_of(entry).meaning, fill_of(entry).colour);
      for (const TapeEntry::Input& input : entry.inputs) any_cast |= input.cast_to.has_value();
    }
    std::string key;
    for (const auto& [meaning, colour] : fills)
      key += concat("<td border='1' color='#546e7a' bgcolor='", colour, "'>", meaning, "</td>");
    if (any_cast) key += concat("<td><font color='", cast_colour, "'>orange arrow: a cast</font></td>");
    const std::string totals = labels::totals_of(tape_);
    if (key.empty()) return concat('"', totals, '"');
    return concat("<<table border='0' cellspacing='6'><tr><td colspan='", fills.size() + (any_cast ? 1 : 0),
                  "'>", totals, "</td></tr><tr>", key, "</tr></table>>");
  }

  /// Only the first line that keeps a storage shows its bytes, so that the lines add up to the total.
  std::string saved_lines(const std::vector<SavedInfo>& tensors, const std::string& saver) {
    std::string lines;
    for (const SavedInfo& saved : tensors) {
      std::string size = format_bytes(saved.bytes);
      if (saved.how == Saving::kept) {
        const auto [keeper, is_first] = first_keepers_.try_emplace(saved.storage, saver);
        if (!is_first) size = keeper->second == saver ? "the same memory" : "shared with " + keeper->second;
      }
      lines += concat("\\n", labels::state_of(saved), ": ", labels::tensor_of(saved), ", ", size);
    }
    return lines;
  }

  void write_contents(std::optional<std::size_t> segment) {
    for (const std::size_t entry : contents_[segment].entries) write_entry(entry, tape_[entry]);
    for (const std::size_t inner : contents_[segment].segments) {
      out_ << "subgraph cluster_" << inner << " {\n"
           << R"(graph [style=dashed color="#2e7d32" label=""])" << '\n'
           << 'c' << inner << R"( [shape=plaintext style="" fontcolor="#2e7d32" label="checkpoint)"
           << saved_lines(tape_.segments()[inner].inputs, "the checkpoint") << "\"]\n";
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
    out_ << saved_lines(entry.saved, concat("op ", index)) << (entry.freed ? "\\nfreed" : "")
         << "\" fillcolor=\"" << fill_of(entry).colour << '"';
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
  std::map<std::uint64_t, std::string> first_keepers_;
  std::ostringstream out_;
};

}  // namespace

std::string to_graphviz(const Tape& tape) { return DotWriter(tape).write(); }

}  // namespace halftape
