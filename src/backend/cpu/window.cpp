#include <algorithm>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

/// Calls `body(line, input row, outputs, shift)` for each line of `columns` that holds pixels of one plane.
/// Output x of the line, among `outputs`, is the pixel at x * stride + shift.
template <class Body>
void for_each_line(const UnfoldSpec& spec, std::int64_t plane, const Body& body) {
  const auto& [y, x] = spec.window;
  for (int tap_y = 0; tap_y < y.kernel; ++tap_y) {
    for (int tap_x = 0; tap_x < x.kernel; ++tap_x) {
      const Range outputs = x.outputs_at(tap_x);
      std::int64_t line =
          spec.line(plane % spec.channels, tap_y, tap_x, plane / spec.channels, spec.rows.begin);
      for (int row = spec.rows.begin; row < spec.rows.end; ++row, line += x.outputs)
        body(line, y.start(row) + tap_y, outputs, tap_x - x.padding);
    }
  }
}

std::int64_t cost_of_plane(const UnfoldSpec& spec) {
  return spec.window.taps() * spec.rows.size() * spec.window.x.outputs;
}

/// It only moves elements, so `Bits` is any type of their size.
template <class Bits>
void unfold(const UnfoldSpec& spec) {
  const WindowAxis x = spec.window.x;
  parallel_for(spec.count * spec.channels, cost_of_plane(spec), [&](std::int64_t plane) {
    const Bits* pixels = spec.images.as<Bits>() + plane * spec.window.inputs();
    for_each_line(spec, plane, [&](std::int64_t line, int row, Range outputs, int shift) {
      Bits* out = spec.columns.as<Bits>() + line;
      if (row < 0 || row >= spec.window.y.inputs) outputs = {};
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

void run(const UnfoldSpec& spec) {
  if (is_half(spec.images.dtype)) return unfold<std::uint16_t>(spec);
  with_real_type(spec.images.dtype, [&]<class T>(T) { unfold<T>(spec); });
}

void run(const FoldSpec& spec) {
  const WindowAxis x = spec.window.x;
  const int size = spec.input_rows.size() * x.inputs;
  with_real_type(spec.columns.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(
        spec.count * spec.channels, cost_of_plane(spec), size, [&](auto plane, T* sums) {
          std::fill_n(sums, size, T{});
          for_each_line(spec, plane, [&](std::int64_t line, int row, Range outputs, int shift) {
            if (row < spec.input_rows.begin || row >= spec.input_rows.end) return;
            const T* in = spec.columns.as<T>() + line;
            const int first = (row - spec.input_rows.begin) * x.inputs + shift;
            for (int i = outputs.begin; i < outputs.end; ++i) sums[first + i * x.stride] += in[i];
          });
          store(sums, size, spec.images + (plane * spec.window.inputs() + spec.input_rows.begin * x.inputs));
        });
  });
}

void run(const PoolSpec& spec) {
  const std::int64_t inputs = spec.window.inputs();
  const std::int64_t outputs = spec.window.outputs();
  with_real_type(spec.in.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.planes, inputs, inputs + outputs, [&](std::int64_t plane, T* scratch) {
      const T* in = view(spec.in + plane * inputs, inputs, scratch + outputs);
      T* out = scratch;
      for (int row = 0; row < spec.window.y.outputs; ++row) {
        for (int column = 0; column < spec.window.x.outputs; ++column)
          *out++ = spec.pool<T>(plane, row, column, [in](int at) { return in[at]; });
      }
      store(scratch, outputs, spec.out + plane * outputs);
    });
  });
}

void run(const PoolGradSpec& spec) {
  const Window& window = spec.window;
  const std::int64_t inputs = window.inputs();
  const std::int64_t outputs = window.outputs();
  with_real_type(spec.in.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.planes, inputs, inputs + outputs, [&](std::int64_t plane, T* sums) {
      const T* grad = view(spec.out + plane * outputs, outputs, sums + inputs);
      std::fill_n(sums, inputs, T{});
      for (int i = 0; i < outputs; ++i) {
        if (spec.winners) {
          sums[spec.winners.as<std::int32_t>()[plane * outputs + i]] += grad[i];
          continue;
        }
        const Range ys = window.y.inputs_of(i / window.x.outputs);
        const Range xs = window.x.inputs_of(i % window.x.outputs);
        const T share = grad[i] / static_cast<T>(window.taps());
        for (int y = ys.begin; y < ys.end; ++y) {
          for (int x = xs.begin; x < xs.end; ++x) sums[y * window.x.inputs + x] += share;
        }
      }
      store(sums, inputs, spec.in + plane * inputs);
    });
  });
}

}  // namespace halftape::cpu
