#include <algorithm>

#include "backend/cpu/convert.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/parallel.h"

namespace halftape::cpu {
namespace {

/// Calls `body(line, input row, outputs, shift)` for each line of `columns` that holds pixels of one plane.
/// Output x of the line, among `outputs`, is the pixel at x * stride + shift.
template <class Body>
void for_each_line(const UnfoldJob& job, std::int64_t plane, const Body& body) {
  const auto& [y, x] = job.window;
  for (int tap_y = 0; tap_y < y.kernel; ++tap_y) {
    for (int tap_x = 0; tap_x < x.kernel; ++tap_x) {
      const Range outputs = x.outputs_at(tap_x);
      std::int64_t line = job.line(plane % job.channels, tap_y, tap_x, plane / job.channels, job.rows.begin);
      for (int row = job.rows.begin; row < job.rows.end; ++row, line += x.outputs)
        body(line, y.start(row) + tap_y, outputs, tap_x - x.padding);
    }
  }
}

std::int64_t cost_of_plane(const UnfoldJob& job) {
  return job.window.taps() * job.rows.size() * job.window.x.outputs;
}

/// It only moves elements, so `Bits` is any type of their size.
template <class Bits>
void unfold(const UnfoldJob& job) {
  const WindowAxis x = job.window.x;
  parallel_for(job.count * job.channels, cost_of_plane(job), [&](std::int64_t plane) {
    const Bits* pixels = job.images.as<Bits>() + plane * job.window.inputs();
    for_each_line(job, plane, [&](std::int64_t line, int row, Range outputs, int shift) {
      Bits* out = job.columns.as<Bits>() + line;
      if (row < 0 || row >= job.window.y.inputs) outputs = {};
      std::fill(out, out + outputs.begin, Bits{});
      std::fill(out + outputs.end, out + x.outputs, Bits{});
      const int first = row * x.inputs + shift;
      if (x.stride == 1 && outputs.size() > 0)
        std::copy_n(pixels + (first + outputs.begin), outputs.size(), out + outputs.begin);
      else
        for (int i = outputs.begin; i < outputs.end; ++i) out[i] = pixels[first + i * x.stride];
    });
  });
}

}  // namespace

void run(const UnfoldJob& job) {
  if (is_half(job.images.dtype)) return unfold<std::uint16_t>(job);
  with_real_type(job.images.dtype, [&]<class T>(T) { unfold<T>(job); });
}

void run(const FoldJob& job) {
  const WindowAxis x = job.window.x;
  const int size = job.input_rows.size() * x.inputs;
  with_real_type(job.columns.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(
        job.count * job.channels, cost_of_plane(job), size, [&](auto plane, T* sums) {
          std::fill_n(sums, size, T{});
          for_each_line(job, plane, [&](std::int64_t line, int row, Range outputs, int shift) {
            if (row < job.input_rows.begin || row >= job.input_rows.end) return;
            const T* in = job.columns.as<T>() + line;
            const int first = (row - job.input_rows.begin) * x.inputs + shift;
            for (int i = outputs.begin; i < outputs.end; ++i) sums[first + i * x.stride] += in[i];
          });
          store(sums, size, job.images + (plane * job.window.inputs() + job.input_rows.begin * x.inputs));
        });
  });
}

void run(const PoolJob& job) {
  const std::int64_t inputs = job.window.inputs();
  const std::int64_t outputs = job.window.outputs();
  with_real_type(job.in.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(job.planes, inputs, inputs + outputs, [&](std::int64_t plane, T* scratch) {
      const T* in = view(job.in + plane * inputs, inputs, scratch + outputs);
      T* out = scratch;
      for (int row = 0; row < job.window.y.outputs; ++row) {
        for (int column = 0; column < job.window.x.outputs; ++column)
          *out++ = job.pool<T>(plane, row, column, [in](int at) { return in[at]; });
      }
      store(scratch, outputs, job.out + plane * outputs);
    });
  });
}

void run(const PoolGradJob& job) {
  const Window& window = job.window;
  const std::int64_t inputs = window.inputs();
  const std::int64_t outputs = window.outputs();
  with_real_type(job.in.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(job.planes, inputs, inputs + outputs, [&](std::int64_t plane, T* sums) {
      const T* grad = view(job.out + plane * outputs, outputs, sums + inputs);
      std::fill_n(sums, inputs, T{});
      for (int i = 0; i < outputs; ++i) {
        if (job.winners) {
          sums[job.winners.as<std::int32_t>()[plane * outputs + i]] += grad[i];
          continue;
        }
        const Range ys = window.y.inputs_of(i / window.x.outputs);
        const Range xs = window.x.inputs_of(i % window.x.outputs);
        const T share = grad[i] / static_cast<T>(window.taps());
        for (int y = ys.begin; y < ys.end; ++y) {
          for (int x = xs.begin; x < xs.end; ++x) sums[y * window.x.inputs + x] += share;
        }
      }
      store(sums, inputs, job.in + plane * inputs);
    });
  });
}

}  // namespace halftape::cpu
