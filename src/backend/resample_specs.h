#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "array/buffer.h"
#include "backend/math/scalar.h"
#include "backend/primitive.h"
#include "backend/window_specs.h"

// The specs that give row-major planes another size: resampling, and padding with their own elements.

namespace halftape {

/// A matrix [outputs, inputs] with one run of weights in each row, or its transpose, which gives the
/// gradient. `T` is the compute type.
struct ResampleAxis {
  enum class Kind { nearest, linear, mean };

  Kind kind = Kind::nearest;
  int inputs = 0;
  int outputs = 0;
  /// The distance between outputs, in inputs.
  double step = 1;
  /// 0.5 lines up the outer edges of the first input and output, and 0 their centres.
  double shift = 0;
  bool transposed = false;

  constexpr int sources() const { return transposed ? outputs : inputs; }
  constexpr int results() const { return transposed ? inputs : outputs; }

  /// Neither end goes back as the result goes on.
  template <class T>
  HT_HOST_DEVICE Range sources_of(int result) const {
    if (!transposed) return inputs_of<T>(result);
    return {first_output(result, [&](int output) { return inputs_of<T>(output).end > result; }),
            first_output(result + 1, [&](int output) { return inputs_of<T>(output).begin > result; })};
  }

  /// For a source among `sources_of(result)`.
  template <class T>
  HT_HOST_DEVICE T weight(int result, int source) const {
    if (kind == Kind::nearest) return 1;
    const int output = transposed ? source : result;
    const Range run = inputs_of<T>(output);
    if (kind == Kind::mean || run.size() == 1) return 1 / static_cast<T>(run.size());
    const T past = distance_past<T>(run.begin, output);
    return (transposed ? result : source) == run.begin ? 1 - past : past;
  }

 private:
  /// Fused by hand, so that a compiler cannot round it differently in two places.
  template <class T>
  HT_HOST_DEVICE T position(int output) const {
    const auto half = static_cast<T>(shift);
    return std::max(std::fma(static_cast<T>(step), static_cast<T>(output) + half, -half), T{0});
  }

  /// `position` less an input. The position's own rounding grows with the image, so this does not use it.
  template <class T>
  HT_HOST_DEVICE T distance_past(int input, int output) const {
    const T count = static_cast<T>(output) + static_cast<T>(shift);
    const auto rounded = static_cast<T>(step);
    const T coarse = std::fma(rounded, count, -static_cast<T>(shift) - static_cast<T>(input));
    return std::clamp(std::fma(static_cast<T>(step - rounded), count, coarse), T{0}, T{1});
  }

  template <class T>
  HT_HOST_DEVICE Range inputs_of(int output) const {
    if (kind == Kind::mean) {
      const std::int64_t start = std::int64_t{output} * inputs;
      return {static_cast<int>(start / outputs), static_cast<int>((start + inputs + outputs - 1) / outputs)};
    }
    const bool nearest = kind == Kind::nearest;
    // PyTorch finds the nearest input in FP32, whatever the type.
    const T place = nearest ? static_cast<T>(position<float>(output)) : position<T>(output);
    const int first = std::min(static_cast<int>(place), inputs - 1);
    return {first, std::min(first + (nearest ? 1 : 2), int{inputs})};
  }

  /// The first output that has `passed`, searched for from where `input` lies.
  template <class Passed>
  HT_HOST_DEVICE int first_output(int input, const Passed& passed) const {
    const float guess = static_cast<float>(input) * static_cast<float>(outputs) / static_cast<float>(inputs);
    int output = std::min(static_cast<int>(guess), int{outputs});
    while (output > 0 && passed(output - 1)) --output;
    while (output < outputs && !passed(output)) ++output;
    return output;
  }
};

/// result = y source x^T for each plane. A plane has at least one element and fewer than 2^30.
struct ResampleSpec {
  Buffer source;
  Buffer result;
  std::int64_t planes = 0;
  ResampleAxis y;
  ResampleAxis x;
};
HT_PRIMITIVE(ResampleSpec);

/// No border reaches past one reflection or one repeat of the inputs.
struct PadAxis {
  enum class Kind { reflect, replicate, circular };

  Kind kind = Kind::replicate;
  int inputs = 1;
  int outputs = 1;
  /// Where the first input lies among the outputs. It is negative if that end is cropped.
  int before = 0;

  constexpr int input_of(int output) const {
    const int at = output - before;
    const int last = inputs - 1;
    if (at >= 0 && at <= last) return at;
    if (kind == Kind::reflect) return at < 0 ? -at : 2 * last - at;
    if (kind == Kind::circular) return at < 0 ? at + inputs : at - inputs;
    return at < 0 ? 0 : last;
  }

  /// Calls `body(output)` for each copy of an input, in order.
  template <class Body>
  HT_HOST_DEVICE void for_each_output(int input, const Body& body) const {
    const int last = inputs - 1;
    const bool spreads = kind == Kind::replicate;
    const int begin = spreads && input == 0 ? 0 : std::max(before + input, 0);
    const int end = spreads && input == last ? outputs : std::min(before + input + 1, int{outputs});
    const int early = before + (kind == Kind::reflect ? -input : input - inputs);
    const int late = before + (kind == Kind::reflect ? 2 * last - input : input + inputs);
    const bool has_early = !spreads && early >= 0 && early < std::min(before, outputs);
    const bool has_late = !spreads && late >= std::max(before + inputs, 0) && late < outputs;
    const int stop = std::max(begin, end);
    // One call, or three nested axes would inline the body 27 times.
    for (int i = begin - (has_early ? 1 : 0); i < stop + (has_late ? 1 : 0); ++i)
      body(i < begin ? early : i < stop ? i : late);
  }
};

/// Pads `count` volumes, of any type. Each size is under 2^29.
struct PadSpec {
  Buffer in;
  Buffer out;
  std::int64_t count = 0;
  PadAxis z;
  PadAxis y;
  PadAxis x;

  constexpr std::int64_t input_rows() const { return count * z.inputs * y.inputs; }
  constexpr std::int64_t output_rows() const { return count * z.outputs * y.outputs; }

  constexpr std::int64_t input_row_of(std::int64_t row) const {
    const std::int64_t plane = row / y.outputs;
    return (plane / z.outputs * z.inputs + z.input_of(static_cast<int>(plane % z.outputs))) * y.inputs +
           y.input_of(static_cast<int>(row % y.outputs));
  }

  template <class Body>
  HT_HOST_DEVICE void for_each_output_row(std::int64_t row, const Body& body) const {
    const std::int64_t plane = row / y.inputs;
    z.for_each_output(static_cast<int>(plane % z.inputs), [&](int layer) {
      const std::int64_t first = (plane / z.inputs * z.outputs + layer) * y.outputs;
      y.for_each_output(static_cast<int>(row % y.inputs), [&](int output) { body(first + output); });
    });
  }
};
HT_PRIMITIVE(PadSpec);

/// Here `out` holds the output's gradient, and `in` receives the input's.
struct PadGradSpec : PadSpec {};
HT_PRIMITIVE(PadGradSpec);

}  // namespace halftape
