#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "array/array.h"
#include "backend/window_specs.h"

namespace halftape {

/// One convolution's sizes, and each of its three arrays from the other two. It holds no tensors, so a
/// gradient function can keep a copy of it.
///
/// The arrays are contiguous, and laid out as in `ConvSpec` whatever their shapes. A bias may be undefined.
class Convolver {
 public:
  /// `sizes` has no buffers, and may have sizes of 0.
  Convolver(const ConvSpec& sizes, std::size_t workspace_bytes);

  void write_out(const Array& out, const Array& images, const Array& filters, const Array& bias) const;
  void write_images(const Array& images, const Array& out, const Array& filters, const Array& bias) const;
  void add_to_filters(const Array& total, const Array& images, const Array& out) const;

 private:
  /// Whole images, or some output rows of one.
  struct Tile {
    std::int64_t first_image;
    std::int64_t images;
    Range rows;
  };

  /// Whether the device can do without unfolding.
  bool is_direct(ConvSpec::Result result, const Array& operand) const;
  ConvSpec direct(ConvSpec::Result result, Buffer images, Buffer filters, Buffer out, Buffer bias = {}) const;

  std::int64_t depth() const { return sizes_.channels * sizes_.window.taps(); }
  int halo() const { return (sizes_.window.y.span() - 1) / sizes_.window.y.stride; }
  std::int64_t pixels(const Tile& tile) const {
    return tile.images * tile.rows.size() * sizes_.window.x.outputs;
  }
  std::vector<Tile> tiles() const;

  /// [groups, filters of a group, columns]
  Array by_group(const Array& array, std::int64_t columns) const;
  /// A tile of the output as [filters, images, rows, width].
  Array by_filter(const Array& out, const Tile& tile) const;
  Array gather(const Array& out, const Tile& tile) const;
  Array empty_columns(const Tile& tile, DType dtype, Device device) const;
  UnfoldSpec unfolding(const Array& images, const Array& columns, const Tile& tile) const;
  Array unfold(const Array& images, const Tile& tile) const;

  ConvSpec sizes_;
  std::int64_t tile_images_;
  int tile_rows_;
};

}  // namespace halftape
