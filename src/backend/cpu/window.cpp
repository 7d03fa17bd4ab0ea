#include "backend/cpu/window.h"

#include <algorithm>
#include <array>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/math/scalar.h"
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
        body(line, y.start(row) + tap_y * y.dilation, outputs, tap_x * x.dilation - x.padding);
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

/// Pooling takes this many neighbouring outputs at once, so that each tap is a loop over vectors.
constexpr int pooled_run = 256;

/// Calls `body(i, tap, pixel)` for each pixel of the window of each output `columns.begin + i` of a row.
template <class T, class Body>
void for_each_tap(const Window& window, const T* plane, int row, Range columns, const Body& body) {
  const WindowAxis y = window.y;
  const WindowAxis x = window.x;
  const Range ys = y.inputs_of(row);
  for (int input = ys.begin; input < ys.end; ++input) {
    for (int tap_x = 0; tap_x < x.kernel; ++tap_x) {
      const int tap = (input - y.start(row)) * x.kernel + tap_x;
      const std::int64_t first = std::int64_t{input} * x.inputs + x.start(columns.begin) + tap_x;
      const Range inside = x.outputs_at(tap_x);
      const std::int64_t begin = std::max(inside.begin - columns.begin, 0);
      const std::int64_t end = std::min(inside.end, columns.end) - columns.begin;
      with_stride(x.stride, [&](auto stride) {
#pragma omp simd
        for (std::int64_t i = begin; i < end; ++i) body(i, tap, plane[first + i * stride]);
      });
    }
  }
}

/// `at` is the index of the first of these outputs.
template <class T>
void pool_run(const PoolSpec& spec, const T* plane, int row, Range columns, std::int64_t at) {
  const int count = columns.size();
  std::array<T, pooled_run> results;
  std::fill_n(results.begin(), count, spec.winners ? -math::infinity<T> : 0);
  if (spec.winners) {
    std::array<std::int32_t, pooled_run> winners;
    for (int i = 0; i < count; ++i) winners[i] = spec.first_tap(row, columns.begin + i);
    for_each_tap(spec.window, plane, row, columns, [&](std::int64_t i, int tap, T value) {
      const T best = results[i];
      const int winner = winners[i];
      const bool wins = value > best || math::is_nan(value);
      winners[i] = wins ? tap : winner;
      results[i] = wins ? value : best;
    });
    if (spec.winners.dtype == DType::u8)
      std::copy_n(winners.begin(), count, spec.winners.as<std::uint8_t>() + at);
    else
      std::copy_n(winners.begin(), count, spec.winners.as<std::int32_t>() + at);
  } else {
    for_each_tap(spec.window, plane, row, columns,
                 [&](std::int64_t i, int, T value) { results[i] += value; });
    for (int i = 0; i < count; ++i) results[i] /= static_cast<T>(spec.window.taps());
  }
  store(results.data(), count, spec.out + at);
}

/// Adds each output's gradient to that of the pixel that won it. `first` is the plane's first output.
template <class T>
void add_to_winners(const PoolSpec& spec, std::int64_t first, const T* grad, T* sums) {
  const WindowAxis y = spec.window.y;
  const WindowAxis x = spec.window.x;
  // A table spares the usual kernels a division for each output.
  const auto divided = [&](int tap) { return tap / x.kernel * x.inputs + tap % x.kernel; };
  std::array<int, 64> offsets;
  const auto known = static_cast<int>(std::min<std::int64_t>(spec.window.taps(), offsets.size()));
  for (int tap = 0; tap < known; ++tap) offsets[tap] = divided(tap);
  for (int row = 0, i = 0; row < y.outputs; ++row) {
    for (int column = 0; column < x.outputs; ++column, ++i) {
      const int tap = spec.winner(first + i);
      sums[y.start(row) * x.inputs + x.start(column) + (tap < known ? offsets[tap] : divided(tap))] +=
          grad[i];
    }
  }
}

template <class T>
void spread_over_windows(const Window& window, const T* grad, T* sums) {
  for (int i = 0; i < window.outputs(); ++i) {
    const Range ys = window.y.inputs_of(i / window.x.outputs);
    const Range xs = window.x.inputs_of(i % window.x.outputs);
    const T share = grad[i] / static_cast<T>(window.taps());
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) sums[y * window.x.inputs + x] += share;
    }
  }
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
          T bias = 0;
          if (spec.bias) load(spec.bias + plane % spec.channels, 1, &bias);
          std::fill_n(sums, size, bias);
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
  const int width = spec.window.x.outputs;
  with_real_type(spec.in.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.planes, inputs, inputs, [&](std::int64_t plane, T* scratch) {
      const T* in = view(spec.in + plane * inputs, inputs, scratch);
      for (int row = 0; row < spec.window.y.outputs; ++row) {
        for (int column = 0; column < width; column += pooled_run)
          pool_run(spec, in, row, {column, std::min(column + pooled_run, width)},
                   plane * spec.window.outputs() + row * width + column);
      }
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
      if (spec.winners)
        add_to_winners(spec, plane * outputs, grad, sums);
      else
        spread_over_windows(window, grad, sums);
      store(sums, inputs, spec.in + plane * inputs);
    });
  });
}

}  // namespace halftape::cpu
