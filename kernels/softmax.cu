#include "kernels/collective.cuh"
#include "kernels/pack.cuh"
#include "kernels/ptx.cuh"

// Softmax and cross-entropy. A block takes a row.

namespace halftape::kernels {
namespace {

/// Calls `body(column, elements left)` for each of this thread's packs.
template <int Width, class Body>
__device__ __forceinline__ void for_each_pack(std::int64_t width, const Body& body) {
  for (std::int64_t column = Width * thread_in_block(); column < width; column += Width * block_size()) {
    body(column, width - column);
  }
}

/// Packs of 8 are of halves, whose own rounding is far above the error of the hardware's exponential.
template <int Width>
__device__ __forceinline__ float exponential(float x) {
  return Width == 8 ? ptx::exp2(x * 1.44269504f) : expf(x);
}

struct SoftmaxSums {
  float shift;
  float total;
};

/// In one walk: each thread rescales its sum whenever its own peak rises.
template <int Width>
__device__ __forceinline__ SoftmaxSums softmax_sums(Buffer in, std::int64_t first, std::int64_t width) {
  float peak = -math::infinity<float>;
  float total = 0;
  for_each_pack<Width>(width, [&](std::int64_t column, std::int64_t count) {
    const Pack<Width> values = load<Width>(in, first + column, count, -math::infinity<float>);
    // A NaN that the peak ignores still reaches the total.
    const float next_peak = fmaxf(peak, fold(values, [](float a, float b) { return fmaxf(a, b); }));
    const float shift = math::softmax_shift(next_peak);
    total = total * exponential<Width>(peak - shift) +
            fold(make_pack<Width>([&](int i) { return exponential<Width>(values[i] - shift); }), Sum{});
    peak = next_peak;
  });
  const float shift = math::softmax_shift(block_reduce(peak, Max{}));
  return {shift, block_reduce(total * expf(peak - shift), Sum{})};
}

template <int Width>
__global__ void softmax(const SoftmaxSpec spec) {
  for (std::int64_t row = block_index(); row < spec.rows; row += block_count()) {
    const std::int64_t first = row * spec.width;
    const SoftmaxSums sums = softmax_sums<Width>(spec.in, first, spec.width);
    const float log_total = logf(sums.total);
    for_each_pack<Width>(spec.width, [&](std::int64_t column, std::int64_t count) {
      const Pack<Width> in = load<Width>(spec.in, first + column, count);
      const Pack<Width> out = make_pack<Width>([&](int i) {
        return spec.log ? in[i] - sums.shift - log_total : expf(in[i] - sums.shift) / sums.total;
      });
      store(out, spec.out, first + column, count);
    });
  }
}

template <int Width>
__global__ void softmax_gradient(const SoftmaxGradSpec spec) {
  for (std::int64_t row = block_index(); row < spec.rows; row += block_count()) {
    const std::int64_t first = row * spec.width;
    float total = 0;
    for_each_pack<Width>(spec.width, [&](std::int64_t column, std::int64_t count) {
      const Pack<Width> y = load<Width>(spec.y, first + column, count);
      const Pack<Width> grad = load<Width>(spec.grad, first + column, count);
      total += fold(make_pack<Width>([&](int i) { return spec.log ? grad[i] : grad[i] * y[i]; }), Sum{});
    });
    total = block_reduce(total, Sum{});
    for_each_pack<Width>(spec.width, [&](std::int64_t column, std::int64_t count) {
      const Pack<Width> y = load<Width>(spec.y, first + column, count);
      const Pack<Width> grad = load<Width>(spec.grad, first + column, count);
      const Pack<Width> out = make_pack<Width>(
          [&](int i) { return spec.log ? grad[i] - expf(y[i]) * total : y[i] * (grad[i] - total); });
      store(out, spec.grad_x, first + column, count);
    });
  }
}

/// Copies a row that starts on a 16-byte boundary to shared memory.
__device__ __forceinline__ Buffer stage(Buffer row, std::int64_t count) {
  auto* copy = static_cast<uint4*>(ptx::dynamic_shared());
  const auto bytes = static_cast<int>(count * size_of(row.dtype));
  __syncthreads();  // Slower warps may still be reading the last row.
#pragma unroll 4
  for (int i = thread_in_block(); i < bytes / 16; i += block_size()) copy[i] = row.as<uint4>()[i];
  if (const int i = bytes / 16 * 16 + thread_in_block(); i < bytes)
    reinterpret_cast<char*>(copy)[i] = row.as<char>()[i];
  __syncthreads();
  return {copy, row.dtype};
}

template <int Width>
__global__ void cross_entropy(const CrossEntropySpec spec, bool staged, BadIndex* bad_index) {
  for (std::int64_t row = block_index(); row < spec.rows; row += block_count()) {
    const std::int64_t first = row * spec.row_stride;
    const std::int64_t target = spec.targets.as<std::int64_t>()[row];
    const bool ignored = target == spec.ignore_index;
    if (ignored || target < 0 || target >= spec.classes) {
      if (thread_in_block() == 0 && !ignored)
        report(bad_index, BadIndex::cross_entropy, target, spec.classes);
      if (thread_in_block() == 0 && spec.losses) spec.losses.as<float>()[row] = 0;
      for_each_pack<Width>(spec.gradient ? spec.classes : 0, [&](std::int64_t column, std::int64_t count) {
        store(Pack<Width>{}, spec.gradient, first + column, count);
      });
      continue;
    }

    const Buffer source = staged ? stage(spec.logits + first, spec.classes) : spec.logits + first;
    // Read before the barriers in softmax_sums, because the gradient may overwrite the logits.
    const auto target_logit = load_one<float>(source, target);
    const SoftmaxSums sums = softmax_sums<Width>(source, 0, spec.classes);
    if (thread_in_block() == 0 && spec.losses)
      spec.losses.as<float>()[row] = sums.shift - target_logit + logf(sums.total);
    if (!spec.gradient) continue;

    const float weight =
        spec.factor * (spec.row_weights ? spec.row_weights.as<float>()[row * spec.row_weight_stride] : 1);
    const float inverse_total = 1 / sums.total;
    for_each_pack<Width>(spec.classes, [&](std::int64_t column, std::int64_t count) {
      const Pack<Width> logits = load<Width>(source, column, count);
      const int hot = target >= column && target < column + Width ? static_cast<int>(target - column) : -1;
      const Pack<Width> gradient = make_pack<Width>([&](int i) {
        return (exponential<Width>(logits[i] - sums.shift) * inverse_total - (i == hot ? 1.0f : 0.0f)) *
               weight;
      });
      store(gradient, spec.gradient, first + column, count);
    });
  }
}

}  // namespace

void launch(const Queue& queue, const SoftmaxSpec& spec) {
  const bool halves = is_half(spec.in.dtype) && is_half(spec.out.dtype);
  start("softmax", halves ? softmax<8> : softmax<4>, queue, block_for_each_row(spec.rows, spec.width), spec);
}

void launch(const Queue& queue, const SoftmaxGradSpec& spec) {
  start("softmax's gradient", is_half(spec.y.dtype) ? softmax_gradient<8> : softmax_gradient<4>, queue,
        block_for_each_row(spec.rows, spec.width), spec);
}

void launch(const Queue& queue, const CrossEntropySpec& spec) {
  Grid grid = block_for_each_row(spec.rows, std::max<std::int64_t>(spec.classes, 1));
  // A gradient takes two walks over the row, and a vocabulary's rows are too many for the cache.
  const std::int64_t size = size_of(spec.logits.dtype);
  const auto row_bytes = static_cast<std::size_t>(spec.classes * size);
  const bool aligned =
      (reinterpret_cast<std::uintptr_t>(spec.logits.data) | spec.row_stride * size) % 16 == 0;
  const bool staged = spec.gradient && aligned && row_bytes + static_shared_bytes <= queue.shared_bytes;
  grid.shared_bytes = staged ? row_bytes : 0;
  start("cross_entropy", is_half(spec.logits.dtype) ? cross_entropy<8> : cross_entropy<4>, queue, grid, spec,
        staged, queue.bad_index);
}

}  // namespace halftape::kernels
