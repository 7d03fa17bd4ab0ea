#pragma once

#include <cstdint>

#include "array/buffer.h"
#include "backend/primitive.h"

namespace halftape {}  // namespace halftape
