#include <algorithm>
#include <cfloat>
#include <numeric>

#include "emulator/builtins.h"
#include "emulator/guarded_memory.h"
#include "emulator/kernels/ptx.cuh"

// Shuffles, votes and the wrapped PTX, with the layouts that the PTX ISA gives. There, a lane's group is
// lane / 4, and it holds the pair of neighbours that starts at 2 (lane % 4).

namespace halftape::emulator {
namespace {

using kernels::ptx::Pair;

/// Calls `Operands::execute(operands of each lane)` once the warp has met.
template <class Operands>
void execute_as_warp(Site site, unsigned mask, Operands& own) {
  if (mask != ~0U) fault("a mask that leaves out lanes is not emulated");
  const WarpInstruction instruction = [](const WarpOperands& all) {
    Operands::execute([&](unsigned lane) -> Operands& { return *static_cast<Operands*>(all[lane]); });
  };
  meet_warp(site, instruction, &own);
}

struct Shuffle {
  static void execute(const auto& of) {
    for (int lane = 0; lane < lanes_per_warp; ++lane) of(lane).result = of(of(lane).source).offered;
  }

  std::uint64_t offered;
  unsigned source;
  std::uint64_t result = 0;
};

struct Ballot {
  static void execute(const auto& of) {
    unsigned votes = 0;
    for (int lane = 0; lane < lanes_per_warp; ++lane) votes |= unsigned{of(lane).vote} << lane;
    for (int lane = 0; lane < lanes_per_warp; ++lane) of(lane).result = votes;
  }

  bool vote;
  unsigned result = 0;
};

/// ldmatrix.m8n8.x4: lanes 8 m to 8 m + 7 bring the rows of matrix m.
template <bool Transposed>
struct LoadMatrices {
  static void execute(const auto& of) {
    for (int lane = 0; lane < lanes_per_warp; ++lane) {
      for (int matrix = 0; matrix < 4; ++matrix) {
        const auto element = [&](int y, int x) -> Pair {
          return Transposed ? of(8 * matrix + x).row[y] : of(8 * matrix + y).row[x];
        };
        of(lane).result[matrix] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
      }
    }
  }

  std::array<std::uint16_t, 8> row{};
  std::array<Pair, 4> result{};
};

/// mma.m16n8k16.row.col, with sums in FP32.
template <class Half>
struct MultiplyAdd {
  using Line = std::array<float, 16>;

  static void execute(const auto& of) {
    std::array<Line, 16> a_rows;
    std::array<Line, 8> b_columns;
    for (int lane = 0; lane < lanes_per_warp; ++lane) {
      const int group = lane / 4;
      const int pair = lane % 4 * 2;
      for (int i = 0; i < 4; ++i) widen(of(lane).a[i], &a_rows[group + i % 2 * 8][pair + i / 2 * 8]);
      for (int i = 0; i < 2; ++i) widen(of(lane).b[i], &b_columns[group][pair + i * 8]);
    }
    for (int lane = 0; lane < lanes_per_warp; ++lane) {
      for (int i = 0; i < 4; ++i) {
        const Line& row = a_rows[lane / 4 + i / 2 * 8];
        const Line& column = b_columns[lane % 4 * 2 + i % 2];
        of(lane).sums[i] += std::inner_product(row.begin(), row.end(), column.begin(), 0.0f);
      }
    }
  }

  static void widen(Pair pair, float* two) {
    using Raw = std::conditional_t<std::is_same_v<Half, __half>, __half_raw, __nv_bfloat16_raw>;
    for (int i = 0; i < 2; ++i) two[i] = Half(Raw{static_cast<std::uint16_t>(pair >> 16 * i)});
  }

  float* sums;
  std::array<Pair, 4> a;
  std::array<Pair, 2> b;
};

}  // namespace

std::uint64_t shuffle(Site site, unsigned mask, std::uint64_t bits, unsigned source_lane) {
  Shuffle own{bits, source_lane % lanes_per_warp};
  execute_as_warp(site, mask, own);
  return own.result;
}

unsigned ballot(Site site, unsigned mask, bool vote) {
  Ballot own{vote};
  execute_as_warp(site, mask, own);
  return own.result;
}

}  // namespace halftape::emulator

namespace halftape::kernels::ptx {

using namespace emulator;

float exp2(float x) {
  const float power = std::exp2(x);
  return power < FLT_MIN ? 0 : power;
}

void* dynamic_shared() { return dynamic_shared_memory().data(); }

/// The target holds nothing of use from now until the wait.
template <int Bytes>
void copy_async(void* shared, const void* global, bool wanted) {
  require_aligned(shared, Bytes);
  require_aligned(global, Bytes);
  const AsyncCopy copy{{static_cast<std::byte*>(shared), Bytes},
                       {static_cast<const std::byte*>(global), wanted ? Bytes : 0U}};
  fill_with_junk(copy.target);
  pending_copies().push_back(copy);
}

void wait_for_copies() {
  for (const auto& [target, source] : pending_copies())
    std::fill(std::ranges::copy(source, target.begin()).out, target.end(), std::byte{0});
  pending_copies().clear();
}

template <bool Transposed>
std::array<Pair, 4> load_matrices(const void* row, Site site) {
  LoadMatrices<Transposed> own;
  require_aligned(row, sizeof(own.row));
  std::memcpy(own.row.data(), row, sizeof(own.row));
  execute_as_warp(site, ~0U, own);
  return own.result;
}

template <class Half>
void multiply_add(float* sums, const std::array<Pair, 4>& a, Pair b0, Pair b1, Site site) {
  MultiplyAdd<Half> own{sums, a, {b0, b1}};
  execute_as_warp(site, ~0U, own);
}

template <class Half>
Pair make_pair(float first, float second) {
  const std::array halves{Half(first), Half(second)};
  Pair pair = 0;
  std::memcpy(&pair, halves.data(), sizeof(pair));
  return pair;
}

template void copy_async<4>(void*, const void*, bool);
template void copy_async<8>(void*, const void*, bool);
template void copy_async<16>(void*, const void*, bool);
template std::array<Pair, 4> load_matrices<false>(const void*, Site);
template std::array<Pair, 4> load_matrices<true>(const void*, Site);
template void multiply_add<__half>(float*, const std::array<Pair, 4>&, Pair, Pair, Site);
template void multiply_add<__nv_bfloat16>(float*, const std::array<Pair, 4>&, Pair, Pair, Site);
template Pair make_pair<__half>(float, float);
template Pair make_pair<__nv_bfloat16>(float, float);

}  // namespace halftape::kernels::ptx
