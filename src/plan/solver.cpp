#include "plan/solver.h"

#include <cmath>
#include <map>
#include <utility>

// The recurrence of Rotor and Rockmate. To cross from a to b and come back, either
//   make a move from a to some j, keep what it keeps, and solve j..b in what is left; or
//   skip from a to j, holding only the inputs; solve j..b; then replay, solving a..j.
// Rather than a table over memory, each span has its whole curve, so no size is rounded.

namespace halftape {
namespace {

struct Point {
  std::int64_t peak = 0;
  std::int64_t cost = 0;
  int move = 0;
  /// Places on the curves of what comes after the move, and of its replay.
  int rest = 0;
  int replay = 0;
};

/// Peaks rise and costs fall. Empty where there is no way.
using Curve = std::vector<Point>;

/// For a point whose peak is no lower than any before.
void extend(Curve& curve, const Point& point) {
  if (!curve.empty() && point.cost >= curve.back().cost) return;
  if (!curve.empty() && point.peak == curve.back().peak) curve.pop_back();
  curve.push_back(point);
}

/// Keeps both ends. Half of the rest are spread by their order, and half by the logarithm of the peak, since
/// a long scan has most of its points where memory is plentiful.
void thin(Curve& curve, std::size_t most) {
  if (curve.size() <= most) return;
  constexpr double finest = 16384;
  const std::int64_t lowest = curve.front().peak;
  const auto range = static_cast<double>(curve.back().peak - lowest);
  const auto progress = [&](std::size_t i) {
    return static_cast<double>(i) / static_cast<double>(curve.size() - 1) +
           std::log1p(finest * static_cast<double>(curve[i].peak - lowest) / range) / std::log1p(finest);
  };
  Curve kept{curve.front()};
  for (std::size_t i = 1, last = 0; i + 1 < curve.size(); ++i) {
    const auto bin = static_cast<std::size_t>(progress(i) / 2 * static_cast<double>(most - 1));
    if (bin > std::exchange(last, bin)) kept.push_back(curve[i]);
  }
  kept.push_back(curve.back());
  curve = std::move(kept);
}

class Solver {
 public:
  Solver(const std::vector<Position>& positions, std::size_t most_points, Crossing crossing)
      : positions_(positions), end_(static_cast<int>(positions.size()) - 1), crossing_(crossing) {
    std::map<int, int> firsts{{end_, 0}};  // For each position that a span ends at, the earliest start.
    for (int from = 0; from < end_; ++from) {
      for (const Move& move : positions[from].moves) {
        if (move.replays && crossing != Crossing::alike_replay) firsts.try_emplace(move.to, from);
      }
    }
    std::vector<double> moves_before(end_ + 1);
    for (int i = 0; i < end_; ++i)
      moves_before[i + 1] = moves_before[i] + static_cast<double>(positions[i].moves.size());
    double merges = 0;
    for (const auto& [last, first] : firsts)
      merges += last == end_ ? 0 : (moves_before[last] - moves_before[first]) / 2;

    // The points that each curve may have bound the work, however long the pass is.
    const auto points_for = [most = static_cast<double>(most_points)](double count) {
      return static_cast<std::size_t>(std::clamp(1e7 / std::max(count, 1.0), 32.0, most));
    };
    curves_.resize(end_ + 1);
    for (const auto& [last, first] : firsts) {
      curves_[last].resize(last - first + 1);
      curve(last, last).resize(1);
      const std::size_t points = points_for(last == end_ ? moves_before[end_] / 2 : merges);
      for (int from = last - 1; from >= first; --from) solve(from, last, points);
    }
  }

  std::vector<Route> routes(std::size_t most) {
    Curve& whole = curve(0, end_);
    thin(whole, most);
    std::vector<Route> all;
    for (int i = static_cast<int>(whole.size()); i-- > 0;)
      trace(0, end_, i, 0, false, all.emplace_back(Route{whole[i].peak, whole[i].cost}));
    return all;
  }

 private:
  Curve& curve(int first, int last) { return curves_[last][last - first]; }

  /// How far ahead the span lies that stands for this move's replay.
  int shift_of(const Move& move) const { return crossing_ == Crossing::alike_replay ? end_ - move.to : 0; }

  void solve(int first, int last, std::size_t points) {
    const bool in_replay = last < end_ || crossing_ != Crossing::first;
    Curve best;
    for (int i = 0; i < std::ssize(positions_[first].moves); ++i) {
      const Move& move = positions_[first].moves[i];
      // Backward needs the end of a span at once, so a replay of that would gain nothing.
      if (move.to > (move.replays ? last - 1 : last) || (move.outermost_only && in_replay)) continue;
      const Footprint& own = move.footprint;
      const std::int64_t forward = in_replay ? positions_[last].waiting + own.replay_peak : own.forward_peak;
      const int shift = move.replays ? shift_of(move) : 0;
      consider(best, {std::max(forward, own.backward_peak), own.cost, i}, own.kept, curve(move.to, last),
               move.replays ? curve(first + shift, move.to + shift) : nothing_,
               positions_[move.to].waiting - positions_[move.to + shift].waiting);
      if (best.size() > 4 * points) thin(best, 2 * points);
    }
    thin(best, points);
    curve(first, last) = best;
  }

  /// Merges into `best` the curve of `own`, then `rest` on top of `held`, then `replay` on top of `under`.
  void consider(Curve& best, const Point& own, std::int64_t held, const Curve& rest, const Curve& replay,
                std::int64_t under) {
    if (rest.empty() || replay.empty()) return;
    merged_.clear();
    auto earlier = best.begin();
    for (int i = 0, j = 0;;) {
      const Point point{std::max({own.peak, held + rest[i].peak, under + replay[j].peak}),
                        own.cost + rest[i].cost + replay[j].cost, own.move, i, j};
      for (; earlier != best.end() && earlier->peak <= point.peak; ++earlier) extend(merged_, *earlier);
      extend(merged_, point);
      // Move on along whichever curve asks for less memory next.
      const bool more_rest = i + 1 < std::ssize(rest);
      const bool more_replay = j + 1 < std::ssize(replay);
      if (!more_rest && !more_replay) break;
      ++(more_rest && (!more_replay || held + rest[i + 1].peak <= under + replay[j + 1].peak) ? i : j);
    }
    for (; earlier != best.end(); ++earlier) extend(merged_, *earlier);
    best.swap(merged_);
  }

  /// The span stands for the one that is `shift` before it.
  void trace(int first, int last, int place, int shift, bool in_replay, Route& route) {
    while (first < last) {
      const Point point = curve(first, last)[place];
      const Move& move = positions_[first].moves[point.move];
      route.legs.push_back({first - shift, point.move, in_replay});
      if (move.replays)
        trace(first + shift_of(move), move.to + shift_of(move), point.replay, shift + shift_of(move), true,
              route);
      first = move.to;
      place = point.rest;
    }
  }

  const std::vector<Position>& positions_;
  int end_;
  Crossing crossing_;
  /// By a span's end, and then by its length.
  std::vector<std::vector<Curve>> curves_;
  const Curve nothing_ = Curve(1);
  Curve merged_;
};

}  // namespace

std::vector<Route> solve(const std::vector<Position>& positions, std::size_t most, Crossing crossing) {
  const std::size_t most_points = crossing == Crossing::first ? 4096 : std::max<std::size_t>(2 * most, 32);
  return Solver(positions, most_points, crossing).routes(most);
}

}  // namespace halftape
