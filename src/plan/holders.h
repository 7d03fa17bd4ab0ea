#pragma once

#include <string>

#include "plan/subject.h"

namespace halftape {

/// What holds the memory at the peak of a step under this plan, and what a user could change, in words.
std::string describe_peak(const Subject& subject, const Plan& plan, const Step& step, Device device);

}  // namespace halftape
