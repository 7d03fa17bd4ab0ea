#include "ops/op_cases.h"

namespace halftape {

std::vector<OpCase> norm_cases() { return {}; }

}  // namespace halftape
