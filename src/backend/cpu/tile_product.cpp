#include "backend/cpu/tile_product.h"

#include <algorithm>
#include <array>

#include "backend/cpu/convert.h"
#include "backend/cpu/panel.h"
#include "core/shape.h"

// Eigen's own product would pack already converted tiles a second time, in memory that the pool cannot
// count. So this is the classic blocked product, written over Eigen's portable vector packets: a tile of B
// is packed to stay in the second-level cache, and a few rows of the result stay in registers.

namespace halftape::cpu {
namespace {

constexpr std::int64_t max_lanes = 16;

static_assert(band_rows % register_rows == 0 && tile_columns % panel_width<float> == 0);

template <class T>
struct Band {
  const T* values;
  std::int64_t row_stride;
  std::int64_t depth_stride;
};

/// sums [Rows, Packets] (+)= a [Rows, depth] * panel [depth, Packets]. Rows past `rows` repeat the last one.
template <class T, int Rows, int Packets>
void multiply_in_registers(const Band<T>& a, std::int64_t rows, const T* panel, std::int64_t depth, T* sums,
                           std::int64_t sums_stride, bool add) {
  std::array<const T*, Rows> row;
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) row[i] = a.values + std::min<std::int64_t>(i, rows - 1) * a.row_stride;
  multiply_panel<T, Packets>(
      row, [step = a.depth_stride](std::int64_t k) { return k * step; }, panel, depth, sums, sums_stride,
      add);
}

template <class T, int Rows>
constexpr std::array kernels_by_packets{multiply_in_registers<T, Rows, 1>, multiply_in_registers<T, Rows, 2>,
                                        multiply_in_registers<T, Rows, 3>, multiply_in_registers<T, Rows, 4>};

/// A tile's lines lie far apart, so the processor does not foresee the next ones.
void prefetch_line(Buffer line, std::int64_t count) {
  constexpr std::int64_t cache_line = 64;
  const std::int64_t bytes = count * static_cast<std::int64_t>(size_of(line.dtype));
  for (std::int64_t at = 0; at < bytes; at += cache_line) __builtin_prefetch(line.as<std::byte>() + at, 0, 2);
}

/// Where element (k, column) of a tile of B lies once packed into panels.
template <class T>
std::int64_t packed_at(std::int64_t k, std::int64_t column, std::int64_t depth) {
  return (column / panel_width<T> * depth + k) * panel_width<T> + column % panel_width<T>;
}

/// A line of B in whole packets: where it lies if it can be, or else in `spare`, padded with zeros.
template <class T>
const T* line_in_packets(Buffer line, std::int64_t count, T* spare) {
  if (line.dtype == dtype_of<T>() && count % lanes<T> == 0) return line.as<T>();
  load(line, count, spare);
  std::fill(spare + count, spare + round_up(count, lanes<T>), T(0));
  return spare;
}

template <class T>
void pack_rows(const Matrix& b, std::int64_t depth, std::int64_t columns, T* packed) {
  constexpr std::int64_t lines_ahead = 4;
  alignas(64) std::array<T, tile_columns> spare;
  for (std::int64_t k = 0; k < depth; ++k) {
    if (k + lines_ahead < depth) prefetch_line(b.at(k + lines_ahead, 0).buffer, columns);
    const T* line = line_in_packets(b.at(k, 0).buffer, columns, spare.data());
    for (std::int64_t j = 0; j < columns; j += lanes<T>)
      simd::pstore(packed + packed_at<T>(k, j, depth), simd::ploadu<Packet<T>>(line + j));
  }
}

/// For a B whose columns are contiguous: transposes squares of packets in registers.
template <class T>
void pack_columns(const Matrix& b, std::int64_t depth, std::int64_t columns, T* packed) {
  alignas(64) std::array<std::array<T, max_depth>, lanes<T>> spares;
  for (std::int64_t j = 0; j < columns; j += lanes<T>) {
    std::array<const T*, lanes<T>> lines;
    for (int lane = 0; lane < lanes<T>; ++lane) {
      // Columns past the last repeat it, and their sums are dropped.
      const std::int64_t column = std::min(j + lane, columns - 1);
      if (column + lanes<T> < columns) prefetch_line(b.at(0, column + lanes<T>).buffer, depth);
      lines[lane] = line_in_packets(b.at(0, column).buffer, depth, spares[lane].data());
    }
    for (std::int64_t k = 0; k < depth; k += lanes<T>) {
      simd::PacketBlock<Packet<T>, lanes<T>> square;
      for (int lane = 0; lane < lanes<T>; ++lane)
        square.packet[lane] = simd::ploadu<Packet<T>>(lines[lane] + k);
      simd::ptranspose(square);
      for (int lane = 0; lane < lanes<T> && k + lane < depth; ++lane) {
        simd::pstore(packed + packed_at<T>(k + lane, j, depth), square.packet[lane]);
      }
    }
  }
}

/// A is only ever broadcast from, so either orientation will do, and rows of `T` are used where they lie.
template <class T>
Band<T> stage_band(const Matrix& a, std::int64_t rows, std::int64_t depth, T* scratch) {
  if (a.column_stride != 1) {
    for (std::int64_t k = 0; k < depth; ++k) load(a.at(0, k).buffer, rows, scratch + k * band_rows);
    return {scratch, 1, band_rows};
  }
  if (a.buffer.dtype == dtype_of<T>()) return {a.buffer.as<T>(), a.row_stride, 1};
  for (std::int64_t i = 0; i < rows; ++i) load(a.at(i, 0).buffer, depth, scratch + i * depth);
  return {scratch, depth, 1};
}

template <class T>
void multiply_band(Band<T> a, std::int64_t rows, const T* packed, std::int64_t depth,
                   std::int64_t padded_columns, T* sums, bool add) {
  const T* first = a.values;
  for (std::int64_t i = 0, step = 0; i < rows; i += step) {
    // Eight rows go as two fours, which wastes none.
    step = rows - i <= 4 || rows - i == 7 || rows - i == 8 ? 4 : register_rows;
    const auto& kernels = step == 4 ? kernels_by_packets<T, 4> : kernels_by_packets<T, register_rows>;
    a.values = first + i * a.row_stride;
    for (std::int64_t j = 0; j < padded_columns; j += panel_width<T>) {
      const std::int64_t packets = std::min(panel_width<T>, padded_columns - j) / lanes<T>;
      kernels[packets - 1](a, rows - i, packed + j * depth, depth, sums + i * padded_columns + j,
                           padded_columns, add);
    }
  }
}

struct ScratchLayout {
  ScratchLayout(std::int64_t m, std::int64_t n, std::int64_t k)
      : columns(round_up(std::min(n, tile_columns), register_packets * max_lanes)),
        band(std::min(k, max_depth) * columns),
        sums(band + std::min(k, max_depth) * band_rows),
        // Sums outlive their band only when the depth takes several passes.
        size(sums + (k > max_depth ? round_up(m, band_rows) : band_rows) * columns) {}

  std::int64_t columns;
  std::int64_t band;
  std::int64_t sums;
  std::int64_t size;
};

/// For at most `tile_columns` columns.
template <class T>
void multiply_tile(const GemmSpec& spec, T* scratch) {
  const ScratchLayout layout(spec.m, spec.n, spec.k);
  const std::int64_t padded_columns = round_up(spec.n, lanes<T>);
  const std::int64_t passes = ceil_div(spec.k, max_depth);
  const std::int64_t pass_depth = round_up(ceil_div(spec.k, passes), max_lanes);
  for (std::int64_t k = 0; k < spec.k; k += pass_depth) {
    const std::int64_t depth = std::min(pass_depth, spec.k - k);
    (spec.b.column_stride == 1 ? pack_rows<T> : pack_columns<T>)(spec.b.at(k, 0), depth, spec.n, scratch);
    for (std::int64_t i = 0; i < spec.m; i += band_rows) {
      const std::int64_t rows = std::min(band_rows, spec.m - i);
      T* sums = scratch + layout.sums + (passes > 1 ? i * padded_columns : 0);
      const Band<T> band = stage_band(spec.a.at(i, k), rows, depth, scratch + layout.band);
      multiply_band(band, rows, scratch, depth, padded_columns, sums, k > 0);
      if (k + depth == spec.k) finish_rows(spec, i, rows, sums, padded_columns);
    }
  }
}

}  // namespace

template <class T>
void finish_rows(const GemmSpec& spec, std::int64_t first_row, std::int64_t rows, T* sums,
                 std::int64_t sums_stride) {
  alignas(64) std::array<std::array<T, tile_columns>, 2> scratch;
  const auto add = [&](const T* term) { std::transform(sums, sums + spec.n, term, sums, std::plus<>()); };
  const auto multiply = [&](T by) {
    std::transform(sums, sums + spec.n, sums, [by](T sum) { return sum * by; });
  };
  const T* bias = spec.bias ? view(spec.bias, spec.n, scratch[0].data()) : nullptr;
  for (std::int64_t i = first_row; i < first_row + rows; ++i, sums += sums_stride) {
    if (spec.scale != 1) multiply(static_cast<T>(spec.scale));
    if (bias != nullptr) add(bias);
    if (spec.addend.buffer) add(view(spec.addend.at(i, 0).buffer, spec.n, scratch[1].data()));
    if (spec.factor) multiply(*spec.factor.as<T>());
    store(sums, spec.n, spec.out.at(i, 0).buffer);
  }
}

template void finish_rows(const GemmSpec&, std::int64_t, std::int64_t, float*, std::int64_t);

std::int64_t tile_product_scratch(std::int64_t m, std::int64_t n, std::int64_t k) {
  return ScratchLayout(m, n, k).size;
}

template <class T>
void tile_product(const GemmSpec& spec, T* scratch) {
  for (std::int64_t j = 0; j < spec.n; j += tile_columns) {
    multiply_tile(spec.block(0, spec.m, j, std::min(tile_columns, spec.n - j)), scratch);
  }
}

template void tile_product(const GemmSpec&, float*);
template void tile_product(const GemmSpec&, double*);

}  // namespace halftape::cpu
