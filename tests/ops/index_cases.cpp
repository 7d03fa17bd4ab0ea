#include "ops/op_cases.h"

namespace halftape {

std::vector<OpCase> index_cases() { return {}; }

}  // namespace halftape
