#include <halftape/ops.h>

#include <algorithm>
#include <vector>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"
#include "ops/window.h"

// With each window unfolded into a column, a convolution is the product of the filters and those columns.
// They are as large as the input times the kernel, so they exist only a tile at a time, and backward unfolds
// them again.

namespace halftape {
namespace {

/// Whole images, or some output rows of one.
struct Tile {
  std::int64_t first_image;
  std::int64_t images;
  Range rows;
};

/// One call's sizes. It holds no tensors, so a gradient function can keep a copy of it.
class Convolution {
 public:
  Convolution(const Shape& x, std::int64_t filters, const Window& window, std::size_t workspace_bytes)
      : batch_(x[0]), channels_(x[1]), filters_(filters), window_(window) {
    // Counted in FP32, as backward needs them.
    const std::int64_t row_bytes = std::max<std::int64_t>(4 * (depth() + filters) * window.x.outputs, 1);
    const auto rows = static_cast<std::int64_t>(std::min<std::size_t>(workspace_bytes / row_bytes, 1L << 40));
    const bool whole = rows >= window.y.outputs;
    tile_images_ = whole ? rows / window.y.outputs : 1;
    tile_rows_ = whole ? window.y.outputs : static_cast<int>(std::max<std::int64_t>(rows - halo(), 1));
  }

  Array forward(const Array& x, const Array& filters, const Array& bias) const {
    Array out = Array::empty({batch_, filters_, window_.y.outputs, window_.x.outputs}, x.dtype(), x.device());
    for (const Tile& tile : tiles()) {
      const Array target = by_filter(out, tile);
      const Array sums = Array::empty(target.shape(), x.dtype(), x.device(), MemoryCategory::workspace);
      // The product adds to the bias, so that the result is rounded once.
      if (bias.defined()) arrays::copy(flat(sums), arrays::reshape(bias, {filters_, 1}));
      arrays::gemm(flat(sums), flat(filters), unfold(x, tile),
                   {.addend = bias.defined() ? flat(sums) : Array()});
      arrays::copy(target, sums);
    }
    return out;
  }

  void add_filter_gradient(const Array& total, const Array& grad, const Array& x) const {
    for (const Tile& tile : tiles())
      arrays::gemm(flat(total), gather(grad, tile), unfold(x, tile).transposed(), {.addend = flat(total)});
  }

  /// A tile writes the input rows from its first window to the next tile's. Windows above it reach into
  /// those, so it computes them again rather than add to rounded sums.
  void write_input_gradient(const Array& grad_x, const Array& grad, const Array& filters) const {
    const auto input_row = [y = window_.y](int row) {
      return row == y.outputs ? y.inputs : std::clamp(y.start(row), 0, y.inputs);
    };
    for (Tile tile : tiles()) {
      const Range input_rows{input_row(tile.rows.begin), input_row(tile.rows.end)};
      tile.rows.begin = std::max(tile.rows.begin - halo(), 0);
      const Array columns = empty_columns(tile, compute_dtype(grad.dtype()), grad.device());
      arrays::gemm(columns, flat(filters).transposed(), gather(grad, tile));
      if (input_rows.size() > 0) run(grad.device(), FoldSpec{spec(grad_x, columns, tile), input_rows});
    }
  }

 private:
  std::int64_t depth() const { return channels_ * window_.taps(); }
  int halo() const { return (window_.y.kernel - 1) / window_.y.stride; }

  std::vector<Tile> tiles() const {
    std::vector<Tile> all;
    for (std::int64_t image = 0; image < batch_; image += tile_images_) {
      for (int row = 0; row < window_.y.outputs; row += tile_rows_) {
        all.push_back({image,
                       std::min(tile_images_, batch_ - image),
                       {row, std::min(row + tile_rows_, window_.y.outputs)}});
      }
    }
    return all;
  }

  static Array flat(const Array& array) {
    return arrays::reshape(array, {array.size(0), sub_shape(array.shape(), 1, array.rank()).numel()});
  }

  /// A tile of the output, or of its gradient, as [filters, images, rows, width].
  static Array by_filter(const Array& out, const Tile& tile) {
    return out.sliced(0, tile.first_image, tile.first_image + tile.images)
        .sliced(2, tile.rows.begin, tile.rows.end)
        .transposed(0, 1);
  }

  static Array gather(const Array& grad, const Tile& tile) {
    return flat(arrays::clone(by_filter(grad, tile), grad.dtype(), MemoryCategory::workspace));
  }

  Array empty_columns(const Tile& tile, DType dtype, Device device) const {
    return Array::empty({depth(), tile.images * tile.rows.size() * window_.x.outputs}, dtype, device,
                        MemoryCategory::workspace);
  }

  UnfoldSpec spec(const Array& images, const Array& columns, const Tile& tile) const {
    return {images.sliced(0, tile.first_image, tile.first_image + tile.images).buffer(),
            columns.buffer(),
            tile.images,
            channels_,
            window_,
            tile.rows};
  }

  Array unfold(const Array& x, const Tile& tile) const {
    Array columns = empty_columns(tile, x.dtype(), x.device());
    run(x.device(), spec(x, columns, tile));
    return columns;
  }

  std::int64_t batch_;
  std::int64_t channels_;
  std::int64_t filters_;
  Window window_;
  std::int64_t tile_images_;
  int tile_rows_;
};

enum ConvInput { conv_x, conv_weight, conv_bias };

void conv2d_backward(Backward& pass, const Convolution& convolution) {
  const Array& grad = pass.grad();
  if (pass.needs(conv_weight)) {
    pass.add_into(conv_weight, compute_dtype(grad.dtype()),
                  [&](const Array& total) { convolution.add_filter_gradient(total, grad, pass.saved(0)); });
  }
  if (pass.needs(conv_bias)) {
    const Array by_image = arrays::reduce(ReduceSpec::Kind::sum, grad, {2, 3}, compute_dtype(grad.dtype()));
    pass.give(conv_bias, arrays::reshape(by_image, {grad.size(0), grad.size(1)}));
  }
  if (pass.needs(conv_x)) {
    const TensorMeta& meta = pass.input(conv_x);
    Array grad_x = Array::empty(meta.shape, meta.dtype, meta.device, pass.category(conv_x));
    convolution.write_input_gradient(grad_x, grad, pass.saved(1));
    pass.give(conv_x, std::move(grad_x));
  }
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  if (x.dim() == 3) return squeeze(conv2d(unsqueeze(x, 0), weight, bias, options), 0);
  check(x.dim() == 4 && weight.dim() == 4 && x.size(1) == weight.size(1),
        "conv2d: expected x [batch, in, height, width] and weight [out, in, height, width], got ", x.shape(),
        " and ", weight.shape());
  if (bias.defined()) {
    check(bias.shape() == Shape{weight.size(0)}, "conv2d: expected a bias [", weight.size(0), "], got ",
          bias.shape());
  }
  const Window window =
      checked_window("conv2d", x.shape(), {weight.size(2), weight.size(3)}, options.stride, options.padding);
  const Convolution convolution(x.shape(), weight.size(0), window, options.workspace_bytes);

  Op op("conv2d", {x, weight, bias});
  op.depends_on(window.y.stride, window.y.padding, window.x.stride, window.x.padding,
                options.workspace_bytes);
  const DType dtype = half_under_autocast("conv2d", {x, weight, bias});
  const Array images = arrays::contiguous(op.operand(x, dtype));
  const Array filters = arrays::contiguous(op.operand(weight, dtype));
  op.save_if(op.needs_grad(conv_weight), images);
  op.save_if(op.needs_grad(conv_x), filters);
  return op.finish(convolution.forward(images, filters, bias.defined() ? op.operand(bias, dtype) : Array()),
                   [convolution](Backward& pass) { conv2d_backward(pass, convolution); });
}

}  // namespace halftape
