#pragma once

#include <array>
#include <cstdint>

#include "emulator/grid.h"

// The instructions that a warp runs as one. Each takes a lane's operands, and gives that lane's result.

namespace halftape::emulator {

std::uint64_t shuffle(Site site, unsigned mask, std::uint64_t bits, unsigned source_lane);
unsigned ballot(Site site, unsigned mask, bool vote);

/// ldmatrix.m8n8.x4: lanes 8 m to 8 m + 7 bring the rows of matrix m.
std::array<std::uint32_t, 4> load_matrices(Site site, std::array<std::uint16_t, 8> row, bool transposed);

/// mma.m16n8k16.row.col, with sums in FP32: four registers of A, then two of B.
void multiply_add(Site site, float* sums, const std::array<std::uint32_t, 6>& pairs, bool bf16);

}  // namespace halftape::emulator
