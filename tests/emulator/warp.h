#pragma once

#include <cstdint>

#include "emulator/grid.h"

// The instructions that a warp runs as one. Each takes a lane's operands, and gives that lane's result.

namespace halftape::emulator {

/// A shuffle and a ballot at once: the source lane's bits, and which lanes' bits are not 0.
struct Exchanged {
  std::uint64_t bits;
  unsigned votes;
};
Exchanged exchange(Site site, unsigned mask, std::uint64_t bits, unsigned source_lane = 0);

/// ldmatrix.m8n8.x4: lanes 8 m to 8 m + 7 bring the rows of matrix m.
std::array<std::uint32_t, 4> load_matrices(Site site, std::array<std::uint16_t, 8> row, bool transposed);

/// mma.m16n8k16.row.col, with sums in FP32: four registers of A, then two of B.
void multiply_add(Site site, float* sums, const std::array<std::uint32_t, 6>& pairs, bool bf16);

}  // namespace halftape::emulator
