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
__global__ void unfold(const UnfoldJob job, std::int64_t count) {
  const WindowAxis ys = job.window.y;
  const WindowAxis xs = job.window.x;
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const Pixel output = pixel_at(i, job.rows, xs.outputs);
    const Buffer plane = job.images + output.plane * job.window.inputs();
    const std::int64_t channel = output.plane % job.channels;
    const std::int64_t image = output.plane / job.channels;
    for (int tap_y = 0; tap_y < ys.kernel; ++tap_y) {
      for (int tap_x = 0; tap_x < xs.kernel; ++tap_x) {
        const int y = ys.start(output.row) + tap_y;
        const int x = xs.start(output.column) + tap_x;
        const bool inside = y >= 0 && y < ys.inputs && x >= 0 && x < xs.inputs;
        store_one(inside ? load_one<float>(plane, y * xs.inputs + x) : 0.0f, job.columns,
                  job.line(channel, tap_y, tap_x, image, output.row) + output.column);
      }
    }
  }
}

__global__ void fold_columns(const FoldJob job, std::int64_t count) {
  const Window& window = job.window;
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const Pixel pixel = pixel_at(i, job.input_rows, window.x.inputs);
    const std::int64_t channel = pixel.plane % job.channels;
    const std::int64_t image = pixel.plane / job.channels;
    const float sum = sum_over_windows(window, pixel, [&](int row, int column) {
      const std::int64_t line = job.line(channel, pixel.row - window.y.start(row),
                                         pixel.column - window.x.start(column), image, row);
      return job.columns.as<float>()[line + column];
    });
    store_one(sum, job.images, pixel.plane * window.inputs() + pixel.row * window.x.inputs + pixel.column);
  }
}

__global__ void pool(const PoolJob job, std::int64_t count) {
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const Pixel output = pixel_at(i, {0, job.window.y.outputs}, job.window.x.outputs);
    const Buffer plane = job.in + output.plane * job.window.inputs();
    const auto read = [&](int at) { return load_one<float>(plane, at); };
    store_one(job.pool<float>(output.plane, output.row, output.column, read), job.out, i);
  }
}

__global__ void pool_gradient(const PoolJob job, std::int64_t count) {
  const Window& window = job.window;
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const Pixel pixel = pixel_at(i, {0, window.y.inputs}, window.x.inputs);
    const float sum = sum_over_windows(window, pixel, [&](int row, int column) {
      const std::int64_t at = pixel.plane * window.outputs() + row * window.x.outputs + column;
      if (!job.winners) return load_one<float>(job.out, at) / static_cast<float>(window.taps());
      const bool won = job.winners.as<std::int32_t>()[at] == pixel.row * window.x.inputs + pixel.column;
      return won ? load_one<float>(job.out, at) : 0.0f;
    });
    store_one(sum, job.in, i);
  }
}

}  // namespace

void launch(const Queue& queue, const UnfoldJob& job) {
  const std::int64_t count = job.count * job.channels * job.rows.size() * job.window.x.outputs;
  start("conv2d", unfold, queue, thread_for_each(count), job, count);
}

void launch(const Queue& queue, const FoldJob& job) {
  const std::int64_t count = job.count * job.channels * job.input_rows.size() * job.window.x.inputs;
  start("conv2d's gradient", fold_columns, queue, thread_for_each(count), job, count);
}

void launch(const Queue& queue, const PoolJob& job) {
  const std::int64_t count = job.planes * job.window.outputs();
  start("pooling", pool, queue, thread_for_each(count), job, count);
}

void launch(const Queue& queue, const PoolGradJob& job) {
  const std::int64_t count = job.planes * job.window.inputs();
  start("pooling's gradient", pool_gradient, queue, thread_for_each(count), job, count);
}

}  // namespace halftape::kernels
