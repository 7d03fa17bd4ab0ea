#include "ops/op_cases.h"

namespace halftape {

std::vector<OpCase> shape_cases() { return {}; }

}  // namespace halftape
