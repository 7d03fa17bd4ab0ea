#include "ops/op_cases.h"

namespace halftape {

std::vector<OpCase> maths_cases() { return {}; }

}  // namespace halftape
