#include "plan/solver.h"

#include <algorithm>

// The recurrence of Rotor and Rockmate. To take blocks a..b forward and back, either
//   keep block a under one of its options, and solve a+1..b in what is left; or
//   skip to a later block j, holding only a's input; solve j..b; then replay, solving a..j-1.
// The head is one more block, at the end. Rather than a table over memory, each span has its whole curve, so
// no size is rounded.

namespace halftape {
namespace {

struct Point {
  std::int64_t peak = 0;
  std::int64_t cost = 0;
  /// 0 to keep the first block under `option`; otherwise the block to skip to.
  int skip_to = 0;
  int option = 0;
  /// Positions on the curves of the later blocks, and of the replay.
  int rest = 0;
  int replay = 0;
};

/// Peaks rise and costs fall.
using Curve = std::vector<Point>;

/// For a point whose peak is no lower than any before.
void extend(Curve& curve, const Point& point) {
  if (!curve.empty() && point.cost >= curve.back().cost) return;
  if (!curve.empty() && point.peak == curve.back().peak) curve.pop_back();
  curve.push_back(point);
}

void thin(Curve& curve, std::size_t most) {
  if (curve.size() <= most) return;
  for (std::size_t i = 0; i < most; ++i) curve[i] = curve[i * (curve.size() - 1) / (most - 1)];
  curve.resize(most);
}

class Solver {
 public:
  explicit Solver(const ChainModel& chain)
      : chain_(chain),
        head_(static_cast<int>(chain.blocks.size())),
        curves_((head_ + 2) * (head_ + 2), Curve(1)) {
    // The points that each curve may have bound the work, whatever the chain's length.
    const auto points_for = [](double merges) {
      return static_cast<std::size_t>(std::clamp(1e7 / merges, 12.0, 4096.0));
    };
    const double n = head_ + 1;
    curve(head_, head_)[0].peak = chain.head_peak;
    for (int last = 0; last <= head_; ++last) {
      for (int first = std::min(last, head_ - 1); first >= 0; --first) {
        solve(first, last);
        thin(curve(first, last), points_for(last == head_ ? n * n / 2 : n * n * n / 6));
      }
    }
  }

  std::vector<ChainSchedule> schedules() {
    std::vector<ChainSchedule> all;
    for (int i = static_cast<int>(curve(0, head_).size()); i-- > 0;) {
      const Point& point = curve(0, head_)[i];
      trace(0, head_, i, all.emplace_back(ChainSchedule{point.peak, point.cost, std::vector<int>(head_)}));
    }
    return all;
  }

 private:
  /// A span of no blocks has the one point {0, 0}.
  Curve& curve(int first, int last) { return curves_[first * (head_ + 2) + last]; }

  void solve(int first, int last) {
    const ChainModel::Block& block = chain_.blocks[first];
    const std::int64_t around = last == head_ ? chain_.before : chain_.blocks[last].waiting;
    Curve best;
    for (int i = 0; i < std::ssize(block.options); ++i) {
      const ChainModel::Option& option = block.options[i];
      if (option.outside_runs_only && last != head_) continue;
      const Point own{std::max(around + option.forward_peak, option.backward_peak), option.cost, 0, i};
      consider(best, own, option.kept, curve(first + 1, last), nothing_);
    }
    Point forwards;
    for (int next = first + 1; next <= last; ++next) {
      const ChainModel::Block& skipped = chain_.blocks[next - 1];
      forwards.peak =
          std::max(forwards.peak, around + skipped.plain_peak + (next > first + 1 ? block.input : 0));
      forwards.cost += skipped.plain_cost;
      forwards.skip_to = next;
      consider(best, forwards, block.input, curve(next, last), curve(first, next - 1));
    }
    curve(first, last) = std::move(best);
  }

  /// Merges into `best` the curve of `own`, then `rest` on top of `held`, then `replay`.
  void consider(Curve& best, const Point& own, std::int64_t held, const Curve& rest, const Curve& replay) {
    merged_.clear();
    auto earlier = best.begin();
    for (std::size_t i = 0, j = 0;;) {
      const Point point{std::max({own.peak, held + rest[i].peak, replay[j].peak}),
                        own.cost + rest[i].cost + replay[j].cost,
                        own.skip_to,
                        own.option,
                        static_cast<int>(i),
                        static_cast<int>(j)};
      for (; earlier != best.end() && earlier->peak <= point.peak; ++earlier) extend(merged_, *earlier);
      extend(merged_, point);
      // Move on along whichever curve asks for less memory next.
      const bool more_rest = i + 1 < rest.size();
      const bool more_replay = j + 1 < replay.size();
      if (!more_rest && !more_replay) break;
      ++(more_rest && (!more_replay || held + rest[i + 1].peak <= replay[j + 1].peak) ? i : j);
    }
    for (; earlier != best.end(); ++earlier) extend(merged_, *earlier);
    best.swap(merged_);
  }

  void trace(int first, int last, int position, ChainSchedule& schedule) {
    while (first <= last && first < head_) {
      const Point point = curve(first, last)[position];
      position = point.rest;
      if (point.skip_to == 0) {
        schedule.options[first++] = point.option;
        continue;
      }
      schedule.runs.push_back({static_cast<std::size_t>(first), static_cast<std::size_t>(point.skip_to)});
      trace(first, point.skip_to - 1, point.replay, schedule);
      first = point.skip_to;
    }
  }

  const ChainModel& chain_;
  int head_;
  std::vector<Curve> curves_;
  const Curve nothing_ = Curve(1);
  Curve merged_;
};

}  // namespace

std::vector<ChainSchedule> solve_chain(const ChainModel& chain) { return Solver(chain).schedules(); }

}  // namespace halftape
