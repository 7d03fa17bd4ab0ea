#include <algorithm>
#include <cstring>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

/// The outputs that are neither border.
Range middle_of(const PadAxis& axis) {
  return {std::clamp(axis.before, 0, axis.outputs), std::clamp(axis.before + axis.inputs, 0, axis.outputs)};
}

}  // namespace

void run(const PadSpec& spec) {
  const PadAxis& x = spec.x;
  const Range middle = middle_of(x);
  parallel_for(spec.output_rows(), x.outputs, [&](std::int64_t row) {
    const Buffer in = spec.in + spec.input_row_of(row) * x.inputs;
    const Buffer out = spec.out + row * x.outputs;
    const auto copy = [&](int first, int count) {
      std::memcpy((out + first).data, (in + x.input_of(first)).data, count * size_of(in.dtype));
    };
    for (int i = 0; i < middle.begin; ++i) copy(i, 1);
    if (middle.size() > 0) copy(middle.begin, middle.size());
    for (int i = middle.end; i < x.outputs; ++i) copy(i, 1);
  });
}

void run(const PadGradSpec& spec) {
  const PadAxis& x = spec.x;
  const Range middle = middle_of(x);
  with_real_type(spec.in.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(
        spec.input_rows(), x.outputs, x.inputs + x.outputs, [&](std::int64_t row, T* sums) {
          std::fill_n(sums, x.inputs, T{});
          spec.for_each_output_row(row, [&](std::int64_t copy) {
            const T* grad = view(spec.out + copy * x.outputs, x.outputs, sums + x.inputs);
            for (int i = 0; i < middle.begin; ++i) sums[x.input_of(i)] += grad[i];
            for (int i = middle.begin; i < middle.end; ++i) sums[std::int64_t{i} - x.before] += grad[i];
            for (int i = middle.end; i < x.outputs; ++i) sums[x.input_of(i)] += grad[i];
          });
          store(sums, x.inputs, spec.in + row * x.inputs);
        });
  });
}

}  // namespace halftape::cpu
