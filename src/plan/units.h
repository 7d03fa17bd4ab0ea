#pragma once

#include <halftape/plan.h>

#include <unordered_map>

#include "plan/outline.h"
#include "plan/solver.h"

namespace halftape {

/// A longer scan is solved in groups of steps, and the planner does not look inside those.
inline constexpr std::size_t most_steps_at_once = 128;

/// Every list of options begins with these.
enum CommonOption { keep_option, checkpoint_option, cheap_option };

/// A region that the planner decides about.
struct Unit {
  std::string path;
  /// For a step: its index, and a number that is the same for all the steps of that call of a scan.
  std::optional<std::size_t> step = {};
  int scan = 0;
  int depth = 0;
  std::int64_t nodes = 0;
  std::shared_ptr<const BlockCall> block_call = nullptr;
  std::vector<int> children = {};
  /// Its stretches, from the first up to the last.
  int begin = 0;
  int end = 0;

  std::vector<SaveOption> options = {};
  bool can_replay = true;
  /// For each option that a profile has measured.
  std::vector<std::optional<Footprint>> footprints = {};
  std::int64_t forward_cost = 0;
  /// `Position::waiting` at its end, when it and its neighbours are checkpoints.
  std::int64_t waiting_as_checkpoint = 0;
};

/// The passes of a step that have the same regions. The ends of the units cut a pass into *stretches*.
/// Stretch 0 is what comes before them all, and the last holds the loss.
struct PassModel {
  /// In the order of their calls.
  std::vector<Unit> units;
  std::vector<int> outermost;
  std::unordered_map<std::string, int> unit_at;
  int stretches = 0;
  int passes = 0;

  // From a profile, for each stretch: what it takes if it keeps everything, and `Position::waiting` at its
  // end.
  std::vector<Footprint> plain;
  std::vector<std::int64_t> waiting;
};

struct UnitRules {
  /// If set, the units are this chain's blocks. Otherwise they are the regions that save the most.
  const nn::Sequential* chain = nullptr;
  bool offload = false;
  std::vector<RegionChoice> pinned = {};
};

PassModel choose_units(const Outline& outline, const UnitRules& rules);

}  // namespace halftape
