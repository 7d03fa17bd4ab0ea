#pragma once

#include <halftape/dtype.h>
#include <halftape/schedule.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <variant>

#include "array/buffer.h"
#include "backend/math/dynamic_map.h"
#include "backend/math/rounding.h"
#include "backend/primitive.h"

// An optimiser step is three specs: sum the gradients' squares, decide, update. Each carries its own
// arithmetic, which both back ends run. Every pointer is to the parameters' device.

namespace halftape {

/// Passes cut each tensor into chunks of this many elements, so their sums do not depend on the device.
inline constexpr std::int64_t optimizer_chunk = 16384;

constexpr std::int64_t optimizer_chunks(std::int64_t count) {
  return (count + optimizer_chunk - 1) / optimizer_chunk;
}

struct GradientSlot {
  Buffer grad;
  std::int64_t count = 0;
  double* chunk_sums = nullptr;
};

/// No sum of squared floats overflows a double, so it is finite exactly when every gradient is.
struct SquareSumSpec {
  std::span<const GradientSlot> slots;
};
HT_PRIMITIVE(SquareSumSpec);

struct StepFactors {
  float grad;  ///< Unscales and clips.
  float lr;
};

HT_HOST_DEVICE double schedule_factor(const optim::Schedule& schedule, std::int64_t step) {
  if (step < schedule.warmup_steps)
    return static_cast<double>(step + 1) / static_cast<double>(schedule.warmup_steps);
  if (schedule.total_steps <= 0) return 1;
  if (step >= schedule.total_steps) return schedule.min_factor;
  const double progress = static_cast<double>(step - schedule.warmup_steps) /
                          static_cast<double>(schedule.total_steps - schedule.warmup_steps);
  return schedule.min_factor + (1 - schedule.min_factor) * (1 + std::cos(3.141592653589793 * progress)) / 2;
}

struct DecideSpec {
  const double* chunk_sums = nullptr;
  std::int64_t chunks = 0;
  const float* loss_scale = nullptr;       ///< Null when the gradients are not scaled.
  const bool* earlier_overflow = nullptr;  ///< Optional.
  bool skip_on_overflow = false;
  double max_norm = 0;
  optim::Schedule schedule;
  std::int64_t* steps = nullptr;
  bool counts_step = false;

  bool* overflow = nullptr;
  bool* skipped = nullptr;
  float* grad_norm = nullptr;
  StepFactors* factors = nullptr;

  HT_HOST_DEVICE void decide(double square_sum, bool bad_index) const {
    const float unscale = loss_scale != nullptr ? static_cast<float>(1.0 / *loss_scale) : 1.0f;
    const double norm = std::sqrt(square_sum) * unscale;
    *grad_norm = static_cast<float>(norm);
    *overflow = !(square_sum < math::infinity<double>) || (earlier_overflow != nullptr && *earlier_overflow);
    *skipped = (*overflow && skip_on_overflow) || bad_index;
    const double clip = max_norm > 0 && norm + 1e-6 > max_norm ? max_norm / (norm + 1e-6) : 1;
    *factors = {static_cast<float>(unscale * clip), static_cast<float>(schedule_factor(schedule, *steps))};
    if (counts_step && !*skipped) ++*steps;
  }
};
HT_PRIMITIVE(DecideSpec);

/// A setting of zero turns its term off, even where the value is infinite or NaN.
HT_HOST_DEVICE float times(float setting, float value) { return setting == 0 ? 0 : setting * value; }

struct SgdRule {
  float momentum = 0;
  bool nesterov = false;
  float lr = 0;
  float weight_decay = 0;

  /// The rule for one tensor's `step`, counted from 1.
  HT_HOST_DEVICE SgdRule at(float rate, float decay, std::int64_t /*step*/) const {
    return {momentum, nesterov, rate, decay};
  }

  HT_HOST_DEVICE void update(float& value, float grad, float& velocity, float& /*second_moment*/) const {
    grad += times(weight_decay, value);
    velocity = times(momentum, velocity) + grad;
    value -= times(lr, nesterov ? grad + times(momentum, velocity) : velocity);
  }
};

struct AdamWRule {
  float beta1 = 0;
  float beta2 = 0;
  // 1 - beta and log(beta) are rounded from doubles: a float beta near 1 has lost those digits.
  float first_rate = 0;
  float second_rate = 0;
  float log_beta1 = 0;
  float log_beta2 = 0;
  float eps = 0;
  float shrink = 1;
  float step_size = 0;
  float second_correction = 1;

  HT_HOST_DEVICE AdamWRule at(float lr, float decay, std::int64_t step) const {
    AdamWRule rule = *this;
    rule.shrink = 1 - times(lr, decay);
    rule.step_size = lr / -std::expm1(static_cast<float>(step) * log_beta1);
    rule.second_correction = 1 / std::sqrt(-std::expm1(static_cast<float>(step) * log_beta2));
    return rule;
  }

  HT_HOST_DEVICE void update(float& value, float grad, float& first, float& second) const {
    // Sums of two products, since a difference from the old moment can cancel, or be inf - inf.
    first = times(beta1, first) + first_rate * grad;
    second = times(beta2, second) + second_rate * grad * grad;
    // With no eps, an element that has had no gradient would get 0 / 0.
    const float direction = first == 0 ? 0 : first / (std::sqrt(second) * second_correction + eps);
    value = times(shrink, value) - times(step_size, direction);
  }
};

using UpdateRule = std::variant<SgdRule, AdamWRule>;

/// 8-bit state is a code of a `DynamicMap` for each element, and a scale for each block of this many: the
/// block's largest magnitude.
inline constexpr std::int64_t coded_block = 256;

/// One value that is not finite must not spoil its block's scale.
HT_HOST_DEVICE float codable(float value) {
  constexpr float largest = std::numeric_limits<float>::max();
  return math::is_nan(value) ? 0 : value > largest ? largest : value < -largest ? -largest : value;
}

HT_HOST_DEVICE int code_in_block(math::DynamicMap map, float value, float scale) {
  return map.code(value / (scale > 0 ? scale : 1));
}

/// For 8-bit moments. A gradient that is not finite clears its element's, and leaves its weight.
template <class Rule>
HT_HOST_DEVICE void update_if_finite(const Rule& rule, float& value, float grad, float& first,
                                     float& second) {
  float updated = value;
  rule.update(updated, grad, first, second);
  const bool is_finite = std::abs(grad) < math::infinity<float>;
  value = is_finite ? updated : value;
  first = is_finite ? first : 0;
  second = is_finite ? second : 0;
}

HT_HOST_DEVICE void round_moments(float& first, float& second, std::uint32_t key, std::int64_t element) {
  const std::uint32_t noise = math::rounding_noise(key, element);
  first = math::round_at_random(first, noise);
  second = math::round_at_random(second, noise >> 16);
}

/// With other noise than the moments'.
HT_HOST_DEVICE float rounded_weight(float value, std::uint32_t key, std::int64_t element) {
  return math::round_at_random(value, math::rounding_noise(~key, element));
}

/// A weight or one array of state, as it is kept: in FP32, BF16 or codes.
struct KeptValues {
  Buffer values;
  std::int64_t count = 0;
  float* scales = nullptr;
  int scale_stride = 1;
  math::DynamicMap map = {};
};

struct ParameterSlot {
  void* value = nullptr;
  void* grad = nullptr;
  void* first_moment = nullptr;  ///< Null where the rule has none, like the next.
  void* second_moment = nullptr;
  float* scales = nullptr;  ///< [blocks, moments], for 8-bit moments.
  std::int64_t* steps = nullptr;
  const float* lr = nullptr;
  std::int64_t count = 0;
  float weight_decay = 0;
  std::uint32_t position = 0;  ///< Among the optimiser's parameters.

  constexpr int moments() const { return second_moment != nullptr ? 2 : first_moment != nullptr ? 1 : 0; }
  constexpr KeptValues coded_first() const { return {{first_moment, DType::u8}, count, scales, moments()}; }
  constexpr KeptValues coded_second() const {
    return {{second_moment, DType::u8}, count, scales + 1, 2, {.is_signed = false}};
  }
};

/// Unless skipped, updates every slot.
struct UpdateSpec {
  std::span<const ParameterSlot> slots;
  UpdateRule rule;
  const bool* skipped = nullptr;
  const StepFactors* factors = nullptr;
  DType moment_dtype = DType::f32;  ///< f32, bf16 or u8.
  DType weight_dtype = DType::f32;  ///< f32 or bf16, and that of the gradients too.
  /// Where the slots start in their parameters. The slice that starts at 0 counts the step.
  std::int64_t first_element = 0;
};
HT_PRIMITIVE(UpdateSpec);

/// Widens codes for a user's rule.
struct DecodeSpec {
  KeptValues coded;
  float* out = nullptr;
};
HT_PRIMITIVE(DecodeSpec);

/// Unless skipped, keeps what a user's rule has computed.
struct KeepSpec {
  float* computed = nullptr;
  KeptValues kept;
  const bool* skipped = nullptr;
  const std::int64_t* steps = nullptr;
  std::uint32_t position = 0;
  /// Which of the parameter's arrays this is, so that each has its own noise.
  std::uint32_t index = 0;

  HT_HOST_DEVICE std::uint32_t key() const {
    return math::scramble(math::rounding_key(position, *steps) + index);
  }
};
HT_PRIMITIVE(KeepSpec);

struct LossScaleSpec {
  float* scale = nullptr;
  std::int64_t* clean_steps = nullptr;
  const bool* overflow = nullptr;
  double growth_factor = 0;
  double backoff_factor = 0;
  std::int64_t growth_interval = 0;
  float min_scale = 0;

  HT_HOST_DEVICE void update() const {
    if (*overflow) {
      *scale = std::fmax(static_cast<float>(*scale * backoff_factor), min_scale);
      *clean_steps = 0;
    } else if (++*clean_steps >= growth_interval) {
      const double grown = *scale * growth_factor;
      if (grown <= std::numeric_limits<float>::max()) *scale = static_cast<float>(grown);
      *clean_steps = 0;
    }
  }
};
HT_PRIMITIVE(LossScaleSpec);

}  // namespace halftape
