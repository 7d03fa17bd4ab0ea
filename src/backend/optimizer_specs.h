#pragma once

#include <halftape/dtype.h>
#include <halftape/schedule.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <variant>

#include "backend/math/scalar.h"

// An optimiser step is three specs: sum the gradients' squares, decide, update. Each carries its own
// arithmetic, which both back ends run. Every pointer is to the parameters' device.

namespace halftape {

/// Passes cut each tensor into chunks of this many elements, so their sums do not depend on the device.
inline constexpr std::int64_t optimizer_chunk = 16384;

struct ParameterSlot {
  float* value = nullptr;
  const float* grad = nullptr;
  void* first_moment = nullptr;  ///< Null where the rule has none, like the next.
  void* second_moment = nullptr;
  std::int64_t* steps = nullptr;
  const float* lr = nullptr;
  std::int64_t count = 0;
  float weight_decay = 0;
  std::uint32_t position = 0;  ///< Among the optimiser's parameters.

  constexpr std::int64_t chunks() const { return (count + optimizer_chunk - 1) / optimizer_chunk; }
};

/// No sum of squared floats overflows a double, so it is finite exactly when every gradient is.
struct SquareSumSpec {
  std::span<const ParameterSlot> slots;
  double* chunk_sums = nullptr;
};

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
  std::int64_t* steps = nullptr;  ///< Null to look without counting a step.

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
    if (*skipped || steps == nullptr) return;
    const double clip = max_norm > 0 && norm + 1e-6 > max_norm ? max_norm / (norm + 1e-6) : 1;
    *factors = {static_cast<float>(unscale * clip),
                static_cast<float>(schedule_factor(schedule, (*steps)++))};
  }
};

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

HT_HOST_DEVICE std::uint32_t scramble(std::uint32_t x) {
  x = (x ^ x >> 16) * 0x85EBCA6B;
  x = (x ^ x >> 13) * 0xC2B2AE35;
  return x ^ x >> 16;
}

HT_HOST_DEVICE std::uint32_t rounding_key(const ParameterSlot& slot, std::int64_t step) {
  return scramble(scramble(static_cast<std::uint32_t>(step)) + slot.position);
}

/// Rounds both moments to BF16, up with the chance that keeps their mean. To nearest, a change of under 1/256
/// would be lost every time. The noise follows from the step and the element, so it needs no state.
HT_HOST_DEVICE void round_at_random(float& first, float& second, std::uint32_t key, std::int64_t element) {
  const std::uint32_t noise = scramble(key + static_cast<std::uint32_t>(element) * 0x9E3779B9);
  const auto rounded = [](float value, std::uint32_t low_bits) {
    const auto result = std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + low_bits) & 0xFFFF0000);
    return math::is_nan(value) ? value : result;
  };
  first = rounded(first, noise & 0xFFFF);
  second = rounded(second, noise >> 16);
}

/// Unless skipped, updates every slot and counts its step.
struct UpdateSpec {
  std::span<const ParameterSlot> slots;
  UpdateRule rule;
  const bool* skipped = nullptr;
  const StepFactors* factors = nullptr;
  DType moment_dtype = DType::f32;
};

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

}  // namespace halftape
