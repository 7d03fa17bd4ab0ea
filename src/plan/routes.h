#pragma once

#include "plan/profile.h"

namespace halftape {

/// Schedules that trade memory for cost, cheapest first: the solver's, and those that the profile measured.
std::vector<Proposal> propose(const Profile& profile);

}  // namespace halftape
