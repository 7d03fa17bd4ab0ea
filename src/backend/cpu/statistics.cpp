#include <algorithm>
#include <array>
#include <type_traits>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

/// Summaries side by side, with an array for each field so that loops over them vectorise.
template <class T, class Statistic>
class SummaryLanes {
 public:
  static constexpr std::int64_t most = 256;

  SummaryLanes(const Statistic& statistic, std::int64_t width) : statistic_(statistic), width_(width) {
    for (std::int64_t i = 0; i < width; ++i) set(i, statistic.template none<T>());
  }

  math::Summary<T> operator[](std::int64_t i) const { return {totals_[i], centres_[i], counts_[i]}; }

  /// One element for each of the first `count` lanes.
  void add(const T* values, const T* firsts, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i)
      set(i, statistic_.merge((*this)[i], statistic_.one(values[i], firsts[i])));
  }

  math::Summary<T> merge_all() {
    while (width_ > 1) {
      const std::int64_t half = ceil_div(width_, 2);
      for (std::int64_t i = half; i < width_; ++i)
        set(i - half, statistic_.merge((*this)[i - half], (*this)[i]));
      width_ = half;
    }
    return (*this)[0];
  }

 private:
  void set(std::int64_t i, math::Summary<T> summary) {
    totals_[i] = summary.total;
    centres_[i] = summary.centre;
    counts_[i] = summary.count;
  }

  Statistic statistic_;
  std::int64_t width_;
  std::array<T, most> totals_;
  std::array<T, most> centres_;
  std::array<T, most> counts_;
};

template <class T, class Statistic>
struct Summarizer {
  using Lanes = SummaryLanes<T, Statistic>;

  void run() const {
    const std::int64_t strips = ceil_div(cut.inner, Lanes::most);
    const std::int64_t cost = cut.piece_length * std::min(cut.inner, Lanes::most);
    parallel_for(cut.outer * strips * cut.pieces, cost, [&](std::int64_t task) {
      const std::int64_t strip = task / cut.pieces;
      if (cut.inner == 1) return summarize_row(strip, task % cut.pieces);
      const std::int64_t column = strip % strips * Lanes::most;
      summarize_columns(strip / strips * cut.inner + column, std::min(Lanes::most, cut.inner - column),
                        task % cut.pieces);
    });
    if (cut.pieces > 1)
      parallel_for(cut.outputs(), cut.pieces, [&](std::int64_t output) { merge_pieces(output); });
  }

  void summarize_row(std::int64_t row, std::int64_t piece) const {
    const Buffer in = cut.in + row * cut.length;
    const std::int64_t end = cut.end(piece);
    const std::int64_t width = std::min<std::int64_t>(64, end - cut.begin(piece));
    std::array<T, Lanes::most> firsts;
    std::array<T, Lanes::most> scratch;
    std::fill_n(firsts.begin(), width, *view(in, 1, scratch.data()));
    Lanes lanes(statistic, width);
    for (std::int64_t at = cut.begin(piece); at < end; at += width) {
      const std::int64_t count = std::min(width, end - at);
      lanes.add(view(in + at, count, scratch.data()), firsts.data(), count);
    }
    finish_piece(lanes.merge_all(), row, piece);
  }

  void summarize_columns(std::int64_t output, std::int64_t count, std::int64_t piece) const {
    const Buffer in = cut.in + cut.first(output);
    std::array<T, Lanes::most> firsts;
    std::array<T, Lanes::most> scratch;
    load(in, count, firsts.data());
    Lanes lanes(statistic, count);
    for (std::int64_t row = cut.begin(piece); row < cut.end(piece); ++row)
      lanes.add(view(in + row * cut.inner, count, scratch.data()), firsts.data(), count);
    for (std::int64_t i = 0; i < count; ++i) finish_piece(lanes[i], output + i, piece);
  }

  void finish_piece(math::Summary<T> summary, std::int64_t output, std::int64_t piece) const {
    if (cut.pieces == 1) return finish(summary, output);
    cut.partial<T>(output, piece) = summary;
  }

  /// In pairs, so that the error does not grow with the number of pieces.
  void merge_pieces(std::int64_t output) const {
    math::Summary<T>* partials = &cut.partial<T>(output, 0);
    for (std::int64_t gap = 1; gap < cut.pieces; gap *= 2) {
      for (std::int64_t i = 0; i + gap < cut.pieces; i += 2 * gap)
        partials[i] = statistic.merge(partials[i], partials[i + gap]);
    }
    finish(partials[0], output);
  }

  void finish(math::Summary<T> summary, std::int64_t output) const {
    const T result = statistic.result(summary);
    store(&result, 1, cut.out + output);
  }

  Statistic statistic;
  const StatisticSpec::Layout& cut;
};

template <int P>
using WholeNorm = math::Norm<std::integral_constant<int, P>>;

}  // namespace

void run(const StatisticSpec& spec) {
  const auto summarize = [&]<class Statistic>(const Statistic& statistic) {
    with_real_type(spec.layout.in.dtype, [&]<class T>(T) {
      Summarizer<T, Statistic>{statistic, spec.layout}.run();
    });
  };
  const auto* norm = std::get_if<math::Norm<double>>(&spec.statistic);
  if (norm != nullptr && norm->order == 1) return summarize(WholeNorm<1>{});
  if (norm != nullptr && norm->order == 2) return summarize(WholeNorm<2>{});
  std::visit(summarize, spec.statistic);
}

}  // namespace halftape::cpu
