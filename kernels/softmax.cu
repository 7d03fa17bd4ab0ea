#include <type_traits>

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

/// In one walk: each thread rescales its sum whenever its own peak rises. `also(values, column)` sees each
/// pack.
template <int Width, class... Also>
__device__ __forceinline__ SoftmaxSums softmax_sums(Buffer in, std::int64_t first, std::int64_t width,
                                                    const Also&... also) {
  float peak = -math::infinity<float>;
  float total = 0;
  for_each_pack<Width>(width, [&](std::int64_t column, std::int64_t count) {
    const Pack<Width> values = load<Width>(in, first + column, count, -math::infinity<float>);
    (also(values, column), ...);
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

__device__ __forceinline__ float row_factor(const OneHotEntropy& spec, std::int64_t row) {
  return spec.factor * (spec.row_weights ? spec.row_weights.as<float>()[row * spec.row_weight_stride] : 1);
}

/// The weights of the classes in a pack, where smoothing needs them. They are 0 past the last class.
template <int Width>
__device__ __forceinline__ Pack<Width> spread_weights(const CrossEntropySpec& spec, std::int64_t column) {
  const std::int64_t count = spec.classes - column;
  if (spec.class_weights && spec.smoothing != 0)
    return load<Width>({spec.class_weights.data, DType::f32}, column, count);
  return make_pack<Width>([&](int i) { return i < count ? 1.0f : 0.0f; });
}

/// A row with smoothing or class weights. Its gradient starts at `first`.
template <int Width>
__device__ __forceinline__ void weighted_row(const CrossEntropySpec& spec, Buffer source, std::int64_t row,
                                             std::int64_t first, std::int64_t target, float target_logit) {
  // The peak is not known during the walk, so logits are measured from the target's, which is as near.
  const float origin = math::softmax_shift(target_logit);
  float all_weights = 0;
  float below_origin = 0;
  const SoftmaxSums sums =
      softmax_sums<Width>(source, 0, spec.classes, [&](const Pack<Width>& logits, std::int64_t column) {
        const Pack<Width> weights = spread_weights<Width>(spec, column);
        all_weights += fold(weights, Sum{});
        below_origin += fold(
            make_pack<Width>([&](int i) { return weights[i] != 0 ? weights[i] * (origin - logits[i]) : 0; }),
            Sum{});
      });
  all_weights = block_reduce(all_weights, Sum{});
  below_origin = block_reduce(below_origin, Sum{});
  const auto of_target = spec.share_of_target<float>(target);
  const auto of_each = spec.share_of_each<float>();
  if (thread_in_block() == 0 && spec.losses) {
    const float log_total = logf(sums.total);
    const float spread = all_weights * (sums.shift - origin + log_total) + below_origin;
    spec.losses.as<float>()[row] =
        of_target * (sums.shift - target_logit + log_total) + (of_each != 0 ? of_each * spread : 0);
    if (spec.target_weights) spec.target_weights.as<float>()[row] = spec.weight_of<float>(target);
  }
  if (!spec.gradient) return;

  const float factor = row_factor(spec, row);
  const float of_exponential = (of_target + of_each * all_weights) / sums.total;
  for_each_pack<Width>(spec.classes, [&](std::int64_t column, std::int64_t count) {
    const Pack<Width> logits = load<Width>(source, column, count);
    const Pack<Width> weights = spread_weights<Width>(spec, column);
    const int hot = target >= column && target < column + Width ? static_cast<int>(target - column) : -1;
    const Pack<Width> gradient = make_pack<Width>([&](int i) {
      const float wanted = of_each * weights[i] + (i == hot ? of_target : 0);
      return (exponential<Width>(logits[i] - sums.shift) * of_exponential - wanted) * factor;
    });
    store(gradient, spec.gradient, first + column, count);
  });
}

template <int Width>
__device__ __forceinline__ void one_hot_row(const OneHotEntropy& spec, Buffer source, std::int64_t row,
                                            std::int64_t first, std::int64_t target, float target_logit) {
  const SoftmaxSums sums = softmax_sums<Width>(source, 0, spec.classes);
  if (thread_in_block() == 0 && spec.losses)
    spec.losses.as<float>()[row] = sums.shift - target_logit + logf(sums.total);
  if (!spec.gradient) return;

  const float weight = row_factor(spec, row);
  const float inverse_total = 1 / sums.total;
  for_each_pack<Width>(spec.classes, [&](std::int64_t column, std::int64_t count) {
    const Pack<Width> logits = load<Width>(source, column, count);
    const int hot = target >= column && target < column + Width ? static_cast<int>(target - column) : -1;
    const Pack<Width> gradient = make_pack<Width>([&](int i) {
      return (exponential<Width>(logits[i] - sums.shift) * inverse_total - (i == hot ? 1.0f : 0.0f)) * weight;
    });
    store(gradient, spec.gradient, first + column, count);
  });
}

/// The plain kernel takes only a `OneHotEntropy`. Given over 128 bytes, nvcc leaves the switches on type
/// inside its loops.
template <int Width, class Spec>
__global__ void cross_entropy(const Spec spec, bool staged, BadIndex* bad_index) {
  constexpr bool one_hot = std::is_same_v<Spec, OneHotEntropy>;
  for (std::int64_t row = block_index(); row < spec.rows; row += block_count()) {
    const std::int64_t first = row * spec.row_stride;
    const std::int64_t target = spec.targets.template as<std::int64_t>()[row];
    const bool ignored = target == spec.ignore_index;
    if (ignored || target < 0 || target >= spec.classes) {
      if (thread_in_block() == 0 && !ignored)
        report(bad_index, BadIndex::cross_entropy, target, spec.classes);
      if (thread_in_block() == 0 && spec.losses) spec.losses.template as<float>()[row] = 0;
      if constexpr (!one_hot) {
        if (thread_in_block() == 0 && spec.target_weights) spec.target_weights.template as<float>()[row] = 0;
      }
      for_each_pack<Width>(spec.gradient ? spec.classes : 0, [&](std::int64_t column, std::int64_t count) {
        store(Pack<Width>{}, spec.gradient, first + column, count);
      });
      continue;
    }

    const Buffer source = staged ? stage(spec.logits + first, spec.classes) : spec.logits + first;
    // Read before the barriers in softmax_sums, because the gradient may overwrite the logits.
    const auto target_logit = load_one<float>(source, target);
    if constexpr (one_hot)
      one_hot_row<Width>(spec, source, row, first, target, target_logit);
    else
      weighted_row<Width>(spec, source, row, first, target, target_logit);
  }
}

template <int Width>
__device__ __forceinline__ void zero_row(Buffer row, std::int64_t width) {
  for_each_pack<Width>(
      width, [&](std::int64_t column, std::int64_t count) { store(Pack<Width>{}, row, column, count); });
}

/// A thread has the same columns in every step, so none of them needs a barrier.
__device__ __forceinline__ void update_row_gradient(const SliceLossSpec& spec, std::int64_t row,
                                                    std::int64_t hot, float kept, float of_target) {
  const std::int64_t first = row * spec.width;
  for_each_pack<4>(hot >= 0 ? spec.width : 0, [&](std::int64_t column, std::int64_t count) {
    store(load<4>(spec.table, hot * spec.width + column, count), spec.target_rows, first + column, count);
  });
  const bool last = spec.slice.is_last();
  for_each_pack<4>(kept != 1 || last ? spec.width : 0, [&](std::int64_t column, std::int64_t count) {
    const Pack<4> sum = load<4>(spec.grad_x, first + column, count);
    const Pack<4> target = last ? load<4>(spec.target_rows, first + column, count) : Pack<4>{};
    store(make_pack<4>([&](int i) { return sum[i] * kept - target[i] * of_target; }), spec.grad_x,
          first + column, count);
  });
}

template <int Width>
__global__ void slice_loss(const SliceLossSpec spec, BadIndex* bad_index) {
  const ClassSlice& slice = spec.slice;
  for (std::int64_t row = block_index(); row < slice.rows; row += block_count()) {
    const Buffer logits = slice.logits + row * slice.row_stride;
    const std::int64_t target = slice.targets.as<std::int64_t>()[row];
    if (!slice.counts(target)) {
      if (thread_in_block() == 0 && target != slice.ignore_index)
        report(bad_index, BadIndex::cross_entropy, target, slice.all_classes);
      if (thread_in_block() == 0) spec.losses.as<float>()[row] = 0;
      if (spec.grad_x) zero_row<Width>(logits, slice.classes);
      continue;
    }

    // Read before the barriers in softmax_sums, after which the first thread overwrites it.
    RunningSoftmax<float>& stored = slice.softmaxes.as<RunningSoftmax<float>>()[row];
    RunningSoftmax<float> softmax;
    if (slice.first_class > 0) softmax = stored;
    const std::int64_t hot = slice.column_of(target);
    if (hot >= 0) {
      softmax.target_logit = load_one<float>(logits, hot);
      __syncthreads();  // Every thread has the target's logit before it is hidden from the sums.
      if (thread_in_block() == 0) store_one(-math::infinity<float>, logits, hot);
      __syncthreads();
    }
    const SoftmaxSums sums = softmax_sums<Width>(logits, 0, slice.classes);
    const float kept = softmax.add(sums.shift, sums.total);
    if (thread_in_block() == 0) stored = softmax;
    if (thread_in_block() == 0 && slice.is_last()) spec.losses.as<float>()[row] = softmax.loss();
    if (!spec.grad_x) continue;

    const float normalizer = slice.is_last() ? softmax.normalizer() : 1;
    const float weight = normalizer * spec.factor;
    const float shift = softmax.shift();
    for_each_pack<Width>(slice.classes, [&](std::int64_t column, std::int64_t count) {
      const Pack<Width> in = load<Width>(logits, column, count);
      store(make_pack<Width>([&](int i) { return exponential<Width>(in[i] - shift) * weight; }), logits,
            column, count);
    });
    update_row_gradient(spec, row, hot, kept * normalizer, softmax.others * weight);
  }
}

template <int Width>
__global__ void slice_loss_gradient(const SliceLossGradSpec spec) {
  const ClassSlice& slice = spec.slice;
  for (std::int64_t row = block_index(); row < slice.rows; row += block_count()) {
    const Buffer logits = slice.logits + row * slice.row_stride;
    const std::int64_t target = slice.targets.as<std::int64_t>()[row];
    if (!slice.counts(target)) {
      zero_row<Width>(logits, slice.classes);
      continue;
    }
    const RunningSoftmax<float> softmax = slice.softmaxes.as<RunningSoftmax<float>>()[row];
    const float weight = softmax.normalizer() * spec.row_weights.as<float>()[row * spec.row_weight_stride];
    const float shift = softmax.shift();
    const std::int64_t hot = slice.column_of(target);
    for_each_pack<Width>(slice.classes, [&](std::int64_t column, std::int64_t count) {
      const Pack<Width> in = load<Width>(logits, column, count);
      const Pack<Width> gradient = make_pack<Width>([&](int i) {
        return (column + i == hot ? -softmax.others : exponential<Width>(in[i] - shift)) * weight;
      });
      store(gradient, logits, column, count);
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
  const auto start_on = [&]<class Spec>(const Spec& part) {
    start("cross_entropy", is_half(spec.logits.dtype) ? cross_entropy<8, Spec> : cross_entropy<4, Spec>,
          queue, grid, part, staged, queue.bad_index);
  };
  if (spec.is_one_hot()) return start_on(static_cast<const OneHotEntropy&>(spec));
  start_on(spec);
}

void launch(const Queue& queue, const SliceLossSpec& spec) {
  const ClassSlice& slice = spec.slice;
  start("cross_entropy", is_half(slice.logits.dtype) ? slice_loss<8> : slice_loss<4>, queue,
        block_for_each_row(slice.rows, slice.classes), spec, queue.bad_index);
}

void launch(const Queue& queue, const SliceLossGradSpec& spec) {
  const ClassSlice& slice = spec.slice;
  start("cross_entropy's gradient",
        is_half(slice.logits.dtype) ? slice_loss_gradient<8> : slice_loss_gradient<4>, queue,
        block_for_each_row(slice.rows, slice.classes), spec);
}

}  // namespace halftape::kernels
