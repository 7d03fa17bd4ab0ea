#pragma once

#include <halftape/nn/module.h>
#include <halftape/ops.h>

#include <cstdint>

#pragma GCC visibility push(default)
namespace halftape::nn {}  // namespace halftape::nn
#pragma GCC visibility pop
