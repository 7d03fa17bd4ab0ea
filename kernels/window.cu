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
        const int y = ys.start(output.row) + tap_y * ys.dilation;
        const int x = xs.start(output.column) + tap_x * xs.dilation;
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
      const int tap_y = window.y.tap_at(row, pixel.row);
      const int tap_x = window.x.tap_at(column, pixel.column);
      if (tap_y < 0 || tap_x < 0) return 0.0f;
      return spec.columns.as<float>()[spec.line(channel, tap_y, tap_x, image, row) + column];
    });
    store_one(spec.bias ? sum + load_one<float>(spec.bias, channel) : sum, spec.images,
              pixel.plane * window.inputs() + pixel.row * window.x.inputs + pixel.column);
  }
}

/// Which tap of an output's window lies on the pixel (y, x).
__device__ int tap_of(const Window& window, int row, int column, int y, int x) {
  return (y - window.y.start(row)) * window.x.kernel + x - window.x.start(column);
}

__global__ void pool(const PoolSpec spec, std::int64_t count) {
  const Window& window = spec.window;
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const Pixel output = pixel_at(i, {0, window.y.outputs}, window.x.outputs);
    const Buffer plane = spec.in + output.plane * window.inputs();
    const Range ys = window.y.inputs_of(output.row);
    const Range xs = window.x.inputs_of(output.column);
    int winner = spec.first_tap(output.row, output.column);
    float best = -math::infinity<float>;
    float sum = 0;
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) {
        const auto value = load_one<float>(plane, y * window.x.inputs + x);
        sum += value;
        if (value <= best || (math::is_nan(best) && !math::is_nan(value))) continue;
        best = value;
        winner = tap_of(window, output.row, output.column, y, x);
      }
    }
    store_one(spec.winners ? best : sum / static_cast<float>(window.taps()), spec.out, i);
    if (spec.winners) store_one(winner, spec.winners, i);
  }
}

__global__ void pool_gradient(const PoolSpec spec, std::int64_t count) {
  const Window& window = spec.window;
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const Pixel pixel = pixel_at(i, {0, window.y.inputs}, window.x.inputs);
    const float sum = sum_over_windows(window, pixel, [&](int row, int column) {
      const std::int64_t at = pixel.plane * window.outputs() + row * window.x.outputs + column;
      if (!spec.winners) return load_one<float>(spec.out, at) / static_cast<float>(window.taps());
      const bool won = spec.winner(at) == tap_of(window, row, column, pixel.row, pixel.column);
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
