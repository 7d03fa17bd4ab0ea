#include "ops/op_cases.h"

namespace halftape {

std::vector<OpCase> image_cases() { return {}; }

}  // namespace halftape
