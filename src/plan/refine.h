#pragma once

#include <functional>

#include "plan/profile.h"

namespace halftape {

inline constexpr std::int64_t effort_per_node = 8;

/// What one step of a schedule takes in a dry run.
struct Trial {
  std::int64_t reserved_bytes = 0;
  std::int64_t extra_cost = 0;
  /// What the dry run itself took, with a kernel as 1.
  std::int64_t effort = 0;
};

/// The solver's numbers leave out how tensors pack, and share out a tensor that several regions save. So
/// where dry runs are quick, this tries the proposals and then the neighbours of the best, within a fixed
/// amount of work. The result is cheapest first. `run` gives nothing for a schedule that fails.
std::vector<Proposal> refine(const Profile& profile, std::vector<Proposal> proposals,
                             const std::function<std::optional<Trial>(const Proposal&)>& run);

}  // namespace halftape
