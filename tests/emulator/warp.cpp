#include "emulator/warp.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "emulator/fault.h"

// The layouts are the PTX ISA's. Of each 8 x 8 matrix, a lane holds two neighbours in row lane / 4, from
// column 2 (lane % 4).

namespace halftape::emulator {
namespace {

/// Once the warp has met, calls `Operands::execute(of)`, where `of(lane)` is what that lane brought.
template <class Operands>
Operands execute_as_warp(Site site, unsigned mask, Operands own) {
  if (mask != ~0U) fault("a mask that leaves out lanes is not emulated");
  const WarpInstruction instruction = [](const std::array<void*, lanes_per_warp>& all) {
    Operands::execute([&](unsigned lane) -> Operands& { return *static_cast<Operands*>(all[lane]); });
  };
  meet_warp(site, instruction, &own);
  return own;
}

struct Exchange {
  static void execute(const auto& of) {
    unsigned votes = 0;
    for (int lane = 0; lane < lanes_per_warp; ++lane) votes |= unsigned{of(lane).offered != 0} << lane;
    for (int lane = 0; lane < lanes_per_warp; ++lane) of(lane).result = {of(of(lane).source).offered, votes};
  }

  std::uint64_t offered;
  unsigned source;
  Exchanged result = {};
};

struct LoadMatrices {
  static void execute(const auto& of) {
    for (int lane = 0; lane < lanes_per_warp; ++lane) {
      for (int matrix = 0; matrix < 4; ++matrix) {
        const auto element = [&](int y, int x) -> std::uint32_t {
          return of(lane).transposed ? of(8 * matrix + x).row[y] : of(8 * matrix + y).row[x];
        };
        of(lane).result[matrix] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
      }
    }
  }

  std::array<std::uint16_t, 8> row;
  bool transposed;
  std::array<std::uint32_t, 4> result{};
};

/// A's registers go down its left half and then its right. B's hold its transpose, and the sums' go down.
struct MultiplyAdd {
  static void execute(const auto& of) {
    std::array<std::array<float, 16>, 16> a;
    std::array<std::array<float, 8>, 16> b;
    for (int lane = 0; lane < lanes_per_warp; ++lane) {
      for (int half = 0; half < 2; ++half) {
        const int k = lane % 4 * 2 + half;
        for (int i = 0; i < 4; ++i) a[lane / 4 + i % 2 * 8][k + i / 2 * 8] = of(lane).value(i, half);
        for (int i = 0; i < 2; ++i) b[k + i * 8][lane / 4] = of(lane).value(4 + i, half);
      }
    }
    for (int row = 0; row < 16; ++row) {
      std::array<float, 8> dots{};
      for (int k = 0; k < 16; ++k) {
        for (int column = 0; column < 8; ++column) dots[column] += a[row][k] * b[k][column];
      }
      for (int column = 0; column < 8; ++column)
        of(row % 8 * 4 + column / 2).sums[row / 8 * 2 + column % 2] += dots[column];
    }
  }

  float value(int pair, int half) const {
    const auto bits = static_cast<std::uint16_t>(pairs[pair] >> 16 * half);
    return bf16 ? __bfloat162float(__nv_bfloat16_raw{bits}) : __half2float(__half_raw{bits});
  }

  float* sums;
  std::array<std::uint32_t, 6> pairs;
  bool bf16;
};

}  // namespace

Exchanged exchange(Site site, unsigned mask, std::uint64_t bits, unsigned source_lane) {
  return execute_as_warp(site, mask, Exchange{bits, source_lane % lanes_per_warp}).result;
}

std::array<std::uint32_t, 4> load_matrices(Site site, std::array<std::uint16_t, 8> row, bool transposed) {
  return execute_as_warp(site, ~0U, LoadMatrices{row, transposed}).result;
}

void multiply_add(Site site, float* sums, const std::array<std::uint32_t, 6>& pairs, bool bf16) {
  execute_as_warp(site, ~0U, MultiplyAdd{sums, pairs, bf16});
}

}  // namespace halftape::emulator
