#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <vector>

// A pass as plain numbers: positions along its forward, and the moves that lead from one to a later one.

namespace halftape {

/// What a piece of a pass takes. Every peak leaves out what earlier pieces keep.
struct Footprint {
  /// From its forward to its backward.
  std::int64_t kept = 0;
  /// With all else that the step holds by then.
  std::int64_t forward_peak = 0;
  /// Of the forward alone, as when it is replayed.
  std::int64_t replay_peak = 0;
  /// With all else that the step holds by then, such as the gradients of later pieces.
  std::int64_t backward_peak = 0;
  std::int64_t cost = 0;

  /// This piece and then `next`.
  Footprint then(const Footprint& next) const {
    return {kept + next.kept, std::max(forward_peak, kept + next.forward_peak),
            std::max(replay_peak, kept + next.replay_peak),
            std::max(backward_peak, kept + next.backward_peak), cost + next.cost};
  }
};

/// One decision: that a region takes an option, or with `steps` that a run starts at it.
struct Pick {
  int region = 0;
  int option = 0;
  int steps = 0;

  auto operator<=>(const Pick&) const = default;  // NOLINT(modernize-use-nullptr): it is misread
};

struct Move {
  int to = 0;
  Footprint footprint = {};
  std::vector<Pick> picks = {};
  /// It keeps only its inputs, and before its backward the same span is crossed again by other moves.
  bool replays = false;
  /// It saves nothing inside a replay, as with offload.
  bool outermost_only = false;
};

struct Position {
  /// What the step holds as backward comes down to here. A replay that ends here runs on top of it.
  std::int64_t waiting = 0;
  std::vector<Move> moves = {};
};

/// A way from the first position to the last.
struct Route {
  struct Leg {
    int from = 0;
    int move = 0;
    bool in_replay = false;
  };

  std::int64_t peak = 0;
  std::int64_t cost = 0;
  std::vector<Leg> legs = {};
};

enum class Crossing {
  /// A pass's own forward and backward.
  first,
  replay,
  /// A replay whose positions all have the same moves. Spans of one length are then solved once.
  alike_replay
};

/// The curve of cost against memory, cheapest first: for each peak, the cheapest route among those that hold
/// a checkpoint until its backward. Where a curve has more than `most` points, or than a fixed amount of work
/// allows, some stand for the rest.
std::vector<Route> solve(const std::vector<Position>& positions, std::size_t most,
                         Crossing crossing = Crossing::first);

}  // namespace halftape
