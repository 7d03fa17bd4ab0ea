#include "backend/cpu/depthwise.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/window.h"

// Each plane has one filter of its own, so there is no product to speak of: a tap scales whole rows.

namespace halftape::cpu {
namespace {

/// Calls `body(output, input, column)` with the places in their planes of each pair of pixels that a tap
/// joins.
template <class Body>
void for_each_pair(const Window& window, int tap, const Body& body) {
  const WindowAxis y = window.y;
  const WindowAxis x = window.x;
  const Range rows = y.outputs_at(tap / x.kernel);
  const Range columns = x.outputs_at(tap % x.kernel);
  const auto walk = [&](auto stride) {
    for (int row = rows.begin; row < rows.end; ++row) {
      const std::int64_t output = std::int64_t{row} * x.outputs;
      const std::int64_t input = std::int64_t{y.start(row) + tap / x.kernel * y.dilation} * x.inputs +
                                 tap % x.kernel * x.dilation - x.padding;
#pragma omp simd
      for (std::int64_t i = columns.begin; i < columns.end; ++i) body(output + i, input + i * stride, i);
    }
  };
  with_stride(x.stride, walk);
}

template <class T>
void write_depthwise_planes(const ConvSpec& spec) {
  const Window& window = spec.window;
  const bool forward = spec.result == ConvSpec::Result::out;
  const std::int64_t sources = forward ? window.inputs() : window.outputs();
  const std::int64_t results = forward ? window.outputs() : window.inputs();
  const std::int64_t taps = window.taps();
  parallel_for_with_scratch<T>(
      spec.batch * spec.groups, window.outputs() * taps, results + sources + taps,
      [&](std::int64_t plane, T* sums) {
        const std::int64_t channel = plane % spec.groups;
        const T* source = view((forward ? spec.images : spec.out) + plane * sources, sources, sums + results);
        const T* filter = view(spec.filters + channel * taps, taps, sums + results + sources);
        T bias = 0;
        if (spec.bias) load(spec.bias + channel, 1, &bias);
        std::fill_n(sums, results, bias);
        for (int tap = 0; tap < taps; ++tap) {
          const T weight = filter[tap];
          if (forward)
            for_each_pair(window, tap,
                          [=](auto output, auto input, auto) { sums[output] += weight * source[input]; });
          else
            for_each_pair(window, tap,
                          [=](auto output, auto input, auto) { sums[input] += weight * source[output]; });
        }
        store(sums, results, (forward ? spec.out : spec.images) + plane * results);
      });
}

template <class T>
void add_to_depthwise_filters(const ConvSpec& spec) {
  const Window& window = spec.window;
  const std::int64_t inputs = window.inputs();
  const std::int64_t outputs = window.outputs();
  const int width = window.x.outputs;
  const std::int64_t cost = ceil_div(spec.batch, spec.pieces) * outputs * window.taps();
  parallel_for_with_scratch<T>(
      spec.pieces * spec.groups, cost, width + inputs + outputs, [&](std::int64_t task, T* by_column) {
        T* total = spec.filters.as<T>() + task * window.taps();
        for (std::int64_t image = task / spec.groups; image < spec.batch; image += spec.pieces) {
          const std::int64_t plane = image * spec.groups + task % spec.groups;
          const T* pixels = view(spec.images + plane * inputs, inputs, by_column + width);
          const T* grad = view(spec.out + plane * outputs, outputs, by_column + width + inputs);
          for (int tap = 0; tap < window.taps(); ++tap) {
            // A sum for each column vectorises without leaving the order of additions to the compiler.
            std::fill_n(by_column, width, T{});
            for_each_pair(window, tap, [=](auto output, auto input, auto column) {
              by_column[column] += grad[output] * pixels[input];
            });
            total[tap] += static_cast<T>(std::accumulate(by_column, by_column + width, 0.0));
          }
        }
      });
}

}  // namespace

void convolve_depthwise(const ConvSpec& spec) {
  with_real_type(spec.out.dtype, [&]<class T>(T) {
    (spec.result == ConvSpec::Result::filters ? add_to_depthwise_filters<T>
                                              : write_depthwise_planes<T>)(spec);
  });
}

}  // namespace halftape::cpu
