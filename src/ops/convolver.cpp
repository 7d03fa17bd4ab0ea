#include "ops/convolver.h"

#include <algorithm>
#include <utility>

#include "backend/arrays.h"
#include "backend/run.h"

// With each window unfolded into a column, a convolution is the product of the filters and those columns.
// They are as large as the input times the kernel, so they exist only a tile at a time, and backward unfolds
// them again. A back end that has a direct way needs no columns at all.

namespace halftape {

Convolver::Convolver(const ConvSpec& sizes, std::size_t workspace_bytes) : sizes_(sizes) {
  const Window& window = sizes.window;
  // Counted in FP32, as backward needs them.
  const std::int64_t row_bytes =
      std::max<std::int64_t>(4 * sizes.groups * (depth() + sizes.filter_count) * window.x.outputs, 1);
  const auto rows = static_cast<std::int64_t>(std::min<std::size_t>(workspace_bytes / row_bytes, 1L << 40));
  const bool whole = rows >= window.y.outputs;
  tile_images_ = whole ? rows / window.y.outputs : 1;
  tile_rows_ = whole ? window.y.outputs : static_cast<int>(std::max<std::int64_t>(rows - halo(), 1));
}

void Convolver::write_out(const Array& out, const Array& images, const Array& filters,
                          const Array& bias) const {
  if (is_direct(ConvSpec::Result::out, images)) {
    return run(out.device(),
               direct(ConvSpec::Result::out, images.buffer(), filters.buffer(), out.buffer(), bias.buffer()));
  }
  for (const Tile& tile : tiles()) {
    const Array target = by_filter(out, tile);
    const Array sums = Array::empty(target.shape(), out.dtype(), out.device(), MemoryCategory::workspace);
    const Array product = by_group(sums, pixels(tile));
    // The product adds to the bias, so that the result is rounded once.
    if (bias.defined()) arrays::copy(product, by_group(bias, 1));
    arrays::gemm(product, by_group(filters, depth()), unfold(images, tile),
                 {.addend = bias.defined() ? product : Array()});
    arrays::copy(target, sums);
  }
}

/// A tile writes the input rows from its first window to the next tile's. Windows above it reach into
/// those, so it computes them again rather than add to rounded sums.
void Convolver::write_images(const Array& images, const Array& out, const Array& filters,
                             const Array& bias) const {
  if (is_direct(ConvSpec::Result::images, out)) {
    return run(out.device(), direct(ConvSpec::Result::images, images.buffer(), filters.buffer(), out.buffer(),
                                    bias.buffer()));
  }
  const auto input_row = [y = sizes_.window.y](int row) {
    return row == y.outputs ? y.inputs : std::clamp(y.start(row), 0, y.inputs);
  };
  for (Tile tile : tiles()) {
    const Range input_rows{input_row(tile.rows.begin), input_row(tile.rows.end)};
    if (input_rows.size() == 0) continue;
    tile.rows.begin = std::max(tile.rows.begin - halo(), 0);
    const Array columns = empty_columns(tile, compute_dtype(out.dtype()), out.device());
    arrays::gemm(columns, by_group(filters, depth()).transposed(), gather(out, tile));
    run(out.device(), FoldSpec{unfolding(images, columns, tile), input_rows, bias.buffer()});
  }
}

void Convolver::add_to_filters(const Array& total, const Array& images, const Array& out) const {
  if (!is_direct(ConvSpec::Result::filters, images)) {
    const Array sums = by_group(total, depth());
    for (const Tile& tile : tiles())
      arrays::gemm(sums, gather(out, tile), unfold(images, tile).transposed(), {.addend = sums});
    return;
  }
  // A depthwise sum is cut up to fill a GPU. The shape alone decides how, so every card adds in one order.
  constexpr std::int64_t blocks_wanted = 1024;
  constexpr std::int64_t least_pixels = 2048;
  const std::int64_t pieces =
      std::min(blocks_wanted / sizes_.groups, sizes_.batch * sizes_.window.outputs() / least_pixels);
  const Visits visits;
  if (!sizes_.is_depthwise() || pieces < 2) {
    return run(out.device(),
               direct(ConvSpec::Result::filters, images.buffer(), total.buffer_to_change(), out.buffer()));
  }
  const Array shares = arrays::full(concat_shapes({pieces}, total.shape()), 0, total.dtype(), total.device(),
                                    MemoryCategory::workspace);
  ConvSpec spec = direct(ConvSpec::Result::filters, images.buffer(), shares.buffer(), out.buffer());
  spec.pieces = pieces;
  run(out.device(), spec);
  arrays::map_into(total, fn::Add{},
                   {total, arrays::sum_to(shares, total.shape(), total.dtype(), MemoryCategory::workspace)});
}

bool Convolver::is_direct(ConvSpec::Result result, const Array& operand) const {
  if (sizes_.batch == 0 || sizes_.channels == 0 || sizes_.filter_count == 0) return false;
  if (operand.device().is_cuda()) return sizes_.is_depthwise();
  return cpu::suits_direct(direct(result, {nullptr, operand.dtype()}, {}, {}));
}

ConvSpec Convolver::direct(ConvSpec::Result result, Buffer images, Buffer filters, Buffer out,
                           Buffer bias) const {
  Window window = sizes_.window;
  // A column lies in memory as a row does, and the kernels are quicker along rows.
  if (window.x.inputs == 1 && window.x.outputs == 1 && window.x.kernel == 1) std::swap(window.y, window.x);
  return {result,  sizes_.batch, sizes_.groups, sizes_.channels, sizes_.filter_count, window, images,
          filters, out,          bias};
}

std::vector<Convolver::Tile> Convolver::tiles() const {
  const int rows = sizes_.window.y.outputs;
  std::vector<Tile> all;
  for (std::int64_t image = 0; image < sizes_.batch; image += tile_images_) {
    for (int row = 0; row < rows; row += tile_rows_)
      all.push_back(
          {image, std::min(tile_images_, sizes_.batch - image), {row, std::min(row + tile_rows_, rows)}});
  }
  return all;
}

Array Convolver::by_group(const Array& array, std::int64_t columns) const {
  return arrays::reshape(array, {sizes_.groups, sizes_.filter_count, columns});
}

Array Convolver::by_filter(const Array& out, const Tile& tile) const {
  const Window& window = sizes_.window;
  return arrays::reshape(
             out, {sizes_.batch, sizes_.groups * sizes_.filter_count, window.y.outputs, window.x.outputs})
      .sliced(0, tile.first_image, tile.first_image + tile.images)
      .sliced(2, tile.rows.begin, tile.rows.end)
      .transposed(0, 1);
}

Array Convolver::gather(const Array& out, const Tile& tile) const {
  return by_group(arrays::clone(by_filter(out, tile), out.dtype(), MemoryCategory::workspace), pixels(tile));
}

Array Convolver::empty_columns(const Tile& tile, DType dtype, Device device) const {
  return Array::empty({sizes_.groups, depth(), pixels(tile)}, dtype, device, MemoryCategory::workspace);
}

UnfoldSpec Convolver::unfolding(const Array& images, const Array& columns, const Tile& tile) const {
  return {images.sliced(0, tile.first_image, tile.first_image + tile.images).buffer(),
          columns.buffer(),
          tile.images,
          sizes_.groups * sizes_.channels,
          sizes_.window,
          tile.rows};
}

Array Convolver::unfold(const Array& images, const Tile& tile) const {
  Array columns = empty_columns(tile, images.dtype(), images.device());
  run(images.device(), unfolding(images, columns, tile));
  return columns;
}

}  // namespace halftape
