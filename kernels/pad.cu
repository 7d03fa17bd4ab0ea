#include "kernels/launch.cuh"
#include "kernels/pack.cuh"

namespace halftape::kernels {
namespace {

/// It only moves elements, so `Bits` is any type of their size.
template <class Bits>
__global__ void pad_with_copies(const PadSpec spec, std::int64_t count) {
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    const int column = spec.x.input_of(static_cast<int>(i % spec.x.outputs));
    spec.out.as<Bits>()[i] =
        spec.in.as<Bits>()[spec.input_row_of(i / spec.x.outputs) * spec.x.inputs + column];
  }
}

/// A thread sums the copies of one input, so there are no atomics.
__global__ void sum_padded_copies(const PadSpec spec, std::int64_t count) {
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
    float sum = 0;
    spec.for_each_output_row(i / spec.x.inputs, [&](std::int64_t row) {
      spec.x.for_each_output(static_cast<int>(i % spec.x.inputs), [&](int column) {
        sum += load_one<float>(spec.out, row * spec.x.outputs + column);
      });
    });
    store_one(sum, spec.in, i);
  }
}

}  // namespace

void launch(const Queue& queue, const PadSpec& spec) {
  const std::int64_t count = spec.output_rows() * spec.x.outputs;
  const std::size_t size = size_of(spec.in.dtype);
  const auto kernel = size == 1   ? pad_with_copies<std::uint8_t>
                      : size == 2 ? pad_with_copies<std::uint16_t>
                      : size == 4 ? pad_with_copies<std::uint32_t>
                                  : pad_with_copies<std::uint64_t>;
  start("pad", kernel, queue, thread_for_each(count), spec, count);
}

void launch(const Queue& queue, const PadGradSpec& spec) {
  const std::int64_t count = spec.input_rows() * spec.x.inputs;
  start("pad's gradient", sum_padded_copies, queue, thread_for_each(count), spec, count);
}

}  // namespace halftape::kernels
