#pragma once

#include <optional>
#include <span>

#include "plan/solver.h"

namespace halftape {

/// A step of a scan, or a group of its steps.
struct Link {
  int first_region = 0;
  int steps = 1;
  /// The ways to cross it, with no `to` yet. The first few are its options, and may be missing.
  std::vector<std::optional<Move>> moves = {};
  /// A forward that keeps only its inputs. Nothing if it cannot run twice.
  std::optional<Footprint> forward_only = {};
  /// The end of that forward, which a replay that ends here does not run.
  std::int64_t skipped_cost = 0;
  std::int64_t waiting_after = 0;
};

/// Adds a position, and the link's moves from the last one to it.
void append_link(std::vector<Position>& positions, const Link& link);
/// Adds a move for each run of the links. `starts` has the position of each, and of their end.
void add_runs(std::vector<Position>& positions, std::span<const Link> links, const std::vector<int>& starts);
/// Ways to cross a whole scan whose steps are alike, with finer runs than groups allow. Else none.
std::vector<Move> across_alike(std::span<const Link> steps);
/// At most `most` links that stand for the steps. Each group of steps is solved alone, and alike ones once.
std::vector<Link> in_groups(std::span<const Link> steps, std::size_t most);

}  // namespace halftape
