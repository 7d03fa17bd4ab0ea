#pragma once

#include "backend/arrays.h"

namespace halftape::arrays {

/// As `reduce`, for a statistic. `dtype` is floating, and FP64 just if `source` is.
Array summarize(const math::Statistic& statistic, const Array& source, const Dims& dims, DType dtype);

}  // namespace halftape::arrays
