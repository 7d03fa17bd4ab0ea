#pragma once

#include "backend/specs.h"

namespace halftape::cpu {

/// Whether oneDNN should have this product: it has instructions for it that this build lacks, and the product
/// is large enough to repay compiling a kernel for its shape. With the same instructions our own is as fast.
bool suits_onednn(const GemmSpec& spec);

/// False, with nothing written, if oneDNN turns out to have no kernel that fits the workspace.
bool multiply_with_onednn(const GemmSpec& spec);

}  // namespace halftape::cpu
