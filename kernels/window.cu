#include "kernels/launch.cuh"
#include "kernels/pack.cuh"

// Each thread gathers one element of the result, so there are no atomics and sums have a fixed order.

namespace halftape::kernels {
namespace {

struct Pixel {
  std::int64_t plane;
  int row;
  int column;
};

__device__ Pixel pixel_at(std::int64_t index, Range rows, int width) {
  const int size = rows.size() * width;
  const auto within = static_cast<int>(index % size);
  return {index / size, rows.begin + within / width, within % width};
}

/// The sum of `term(row, column)` over the outputs whose windows hold the pixel.
template <class Term>
__device__ float sum_over_windows(const Window& window, Pixel pixel, const Term& term) {
  const Range rows = window.y.outputs_of(pixel.row);
  const Range columns = window.x.outputs_of(pixel.column);
  float sum = 0;
  for (int row = rows.begin; row < rows.end; ++row) {
    for (int column = columns.begin; column < columns.end; ++column) sum += term(row, column);
  }
  return sum;
}

/// A thread copies one window, so that neighbouring threads write neighbouring elements for each tap.
__global__ void unfold(const UnfoldSpec spec, std::int64_t count) {
  const WindowAxis ys = spec.window.y;
  const WindowAxis xs = spec.window.x;
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const Pixel output = pixel_at(i, spec.rows, xs.outputs);
    const Buffer plane = spec.images + output.plane * spec.window.inputs();
    const std::int64_t channel = output.plane % spec.channels;
    const std::int64_t image = output.plane / spec.channels;
    for (int tap_y = 0; tap_y < ys.kernel; ++tap_y) {
      for (int tap_x = 0; tap_x < xs.kernel; ++tap_x) {
        const int y = ys.start(output.row) + tap_y;
        const int x = xs.start(output.column) + tap_x;
        const bool inside = y >= 0 && y < ys.inputs && x >= 0 && x < xs.inputs;
        store_one(inside ? load_one<float>(plane, y * xs.inputs + x) : 0.0f, spec.columns,
                  spec.line(channel, tap_y, tap_x, image, output.row) + output.column);
      }
    }
  }
}

__global__ void fold_columns(const FoldSpec spec, std::int64_t count) {
  const Window& window = spec.window;
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const Pixel pixel = pixel_at(i, spec.input_rows, window.x.inputs);
    const std::int64_t channel = pixel.plane % spec.channels;
    const std::int64_t image = pixel.plane / spec.channels;
    const float sum = sum_over_windows(window, pixel, [&](int row, int column) {
      const std::int64_t line = spec.line(channel, pixel.row - window.y.start(row),
                                          pixel.column - window.x.start(column), image, row);
      return spec.columns.as<float>()[line + column];
    });
    store_one(sum, spec.images, pixel.plane * window.inputs() + pixel.row * window.x.inputs + pixel.column);
  }
}

__global__ void pool(const PoolSpec spec, std::int64_t count) {
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const Pixel output = pixel_at(i, {0, spec.window.y.outputs}, spec.window.x.outputs);
    const Buffer plane = spec.in + output.plane * spec.window.inputs();
    const auto read = [&](int at) { return load_one<float>(plane, at); };
    store_one(spec.pool<float>(output.plane, output.row, output.column, read), spec.out, i);
  }
}

__global__ void pool_gradient(const PoolSpec spec, std::int64_t count) {
  const Window& window = spec.window;
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const Pixel pixel = pixel_at(i, {0, window.y.inputs}, window.x.inputs);
    const float sum = sum_over_windows(window, pixel, [&](int row, int column) {
      const std::int64_t at = pixel.plane * window.outputs() + row * window.x.outputs + column;
      if (!spec.winners) return load_one<float>(spec.out, at) / static_cast<float>(window.taps());
      const bool won = spec.winners.as<std::int32_t>()[at] == pixel.row * window.x.inputs + pixel.column;
      return won ? load_one<float>(spec.out, at) : 0.0f;
    });
    store_one(sum, spec.in, i);
  }
}

}  // namespace

void launch(const Queue& queue, const UnfoldSpec& spec) {
  const std::int64_t count = spec.count * spec.channels * spec.rows.size() * spec.window.x.outputs;
  start("conv2d", unfold, queue, thread_for_each(count), spec, count);
}

void launch(const Queue& queue, const FoldSpec& spec) {
  const std::int64_t count = spec.count * spec.channels * spec.input_rows.size() * spec.window.x.inputs;
  start("conv2d's gradient", fold_columns, queue, thread_for_each(count), spec, count);
}

void launch(const Queue& queue, const PoolSpec& spec) {
  const std::int64_t count = spec.planes * spec.window.outputs();
  start("pooling", pool, queue, thread_for_each(count), spec, count);
}

void launch(const Queue& queue, const PoolGradSpec& spec) {
  const std::int64_t count = spec.planes * spec.window.inputs();
  start("pooling's gradient", pool_gradient, queue, thread_for_each(count), spec, count);
}

}  // namespace halftape::kernels
