#pragma once

#include "plan/subject.h"
#include "plan/units.h"

namespace halftape {

/// From here on, dry runs are slow enough to be rationed.
inline constexpr std::int64_t long_step_nodes = 2000;

/// Picks for each of a profile's models, with the peak and the extra cost that they should give.
struct Proposal {
  std::vector<std::vector<Pick>> picks = {};
  std::int64_t peak = 0;
  std::int64_t cost = 0;
  /// The peak is a dry run's, and not the solver's.
  bool is_measured = false;
};

/// What dry runs show of a step's units: one finds them, and then one for each option and depth measures
/// them.
struct Profile {
  Profile(const Subject& planned, const Step& step, Device device, const UnitRules& unit_rules);

  /// The schedule that the picks stand for, with the pinned rows.
  Plan plan_of(const Proposal& proposal) const;

  Subject subject;
  UnitRules rules;
  /// One for each kind of pass.
  std::vector<PassModel> models;
  /// The schedules that were profiled, with their measured peaks and no costs yet.
  std::vector<Proposal> measured;
  std::int64_t floor = 0;
  /// Of the step that keeps everything.
  double cost = 0;
  std::int64_t nodes = 0;
  /// False if the step's own checkpoints fail a `ReplayChecker`, which then says nothing about a plan.
  bool checks_replays = true;
  /// In words. Empty if every replay worked.
  std::string first_failure;
};

/// Replaces the costs of a chain's blocks with nanoseconds, from running each alone under each option.
void measure_block_times(Profile& profile);

}  // namespace halftape
