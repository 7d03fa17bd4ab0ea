#pragma once

#include <Eigen/Core>
#include <array>
#include <cstdint>

// The heart of every product on the CPU, over Eigen's portable vector packets. One operand is packed into
// panels [depth, panel_width]. The other is only ever broadcast from, so it may lie anywhere.

namespace halftape::cpu {

namespace simd = Eigen::internal;

template <class T>
using Packet = typename simd::packet_traits<T>::type;
template <class T>
inline constexpr int lanes = simd::packet_traits<T>::size;

/// A panel this deep stays in the first-level cache.
inline constexpr std::int64_t max_depth = 256;
inline constexpr int register_rows = 6;
/// With 6 rows of sums, as many packets across as leave a register for each of B's and one for A.
inline constexpr int register_packets = EIGEN_ARCH_DEFAULT_NUMBER_OF_REGISTERS >= 32 ? 4 : 2;
template <class T>
inline constexpr std::int64_t panel_width = register_packets* lanes<T>;

/// sums [Rows, Packets] (+)= a [Rows, depth] * panel [depth, Packets], where a[i, k] is `row[i][offset(k)]`.
template <class T, int Packets, std::size_t Rows, class Offset>
[[gnu::always_inline]] inline void multiply_panel(const std::array<const T*, Rows>& row, const Offset& offset,
                                                  const T* panel, std::int64_t depth, T* sums,
                                                  std::int64_t sums_stride, bool add) {
  std::array<std::array<Packet<T>, Packets>, Rows> total;
#pragma GCC unroll 6
  for (std::size_t i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Packets; ++j) total[i][j] = simd::pset1<Packet<T>>(0);
  }
  for (std::int64_t k = 0; k < depth; ++k, panel += panel_width<T>) {
    const std::int64_t at = offset(k);
    std::array<Packet<T>, Packets> b;
#pragma GCC unroll 4
    for (int j = 0; j < Packets; ++j) b[j] = simd::pload<Packet<T>>(panel + j * lanes<T>);
#pragma GCC unroll 6
    for (std::size_t i = 0; i < Rows; ++i) {
      const Packet<T> value = simd::pset1<Packet<T>>(row[i][at]);
#pragma GCC unroll 4
      for (int j = 0; j < Packets; ++j) total[i][j] = simd::pmadd(value, b[j], total[i][j]);
    }
  }
#pragma GCC unroll 6
  for (std::size_t i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Packets; ++j) {
      // Each pass starts from 0 and is added at its end, which rounds far less than one long chain.
      T* out = sums + static_cast<std::int64_t>(i) * sums_stride + j * lanes<T>;
      simd::pstoreu(out, add ? simd::padd(total[i][j], simd::ploadu<Packet<T>>(out)) : total[i][j]);
    }
  }
}

/// Transposes a square of `lanes` rows and columns. `from(i)` is where row i starts.
template <class T, class From>
[[gnu::always_inline]] inline void transpose_square(const From& from, T* to, std::int64_t to_stride) {
  simd::PacketBlock<Packet<T>, lanes<T>> square;
#pragma GCC unroll 16
  for (int lane = 0; lane < lanes<T>; ++lane) square.packet[lane] = simd::ploadu<Packet<T>>(from(lane));
  simd::ptranspose(square);
#pragma GCC unroll 16
  for (int lane = 0; lane < lanes<T>; ++lane) simd::pstoreu(to + lane * to_stride, square.packet[lane]);
}

}  // namespace halftape::cpu
