#include <halftape/factories.h>
#include <halftape/loss_scaler.h>
#include <halftape/ops.h>

#include <algorithm>
#include <limits>
#include <map>

#include "autograd/node.h"
#include "autograd/site.h"
#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "core/lasting.h"
#include "core/log.h"
#include "nn/state_dict.h"
#include "optim/state.h"

namespace halftape {
namespace {

constexpr const char* disabled_key = "disabled";

/// As a `Trainer`'s is outside FP16.
bool is_fixed_at_one(double scale, std::int64_t growth_interval) {
  return scale == 1 && growth_interval == std::numeric_limits<std::int64_t>::max();
}

void require_scaled(std::string_view op, const optim::OptimizerState& state) {
  for (const optim::OptimizerState::Parameter& parameter : state.parameters) {
    const Leaf* leaf = parameter.tensor.impl().leaf();
    check(leaf == nullptr || leaf->unscaled.expired(), op, ": the gradient of a ", parameter.tensor.shape(),
          " parameter has already been unscaled for another optimiser");
  }
}

}  // namespace

struct LossScaler::State : std::enable_shared_from_this<State> {
  /// What one optimiser has been through since the last update.
  struct Progress {
    Array overflow;
    bool stepped = false;
    /// What `Leaf::unscaled` points to.
    std::shared_ptr<void> unscaled = nullptr;
  };

  /// The state lives where it is first needed, and is copied to any other device that asks.
  Array scale_on(Device device) {
    note_change(shared_from_this());
    revision.note_read();
    if (!scale.defined()) {
      clean_steps = arrays::full({}, init_clean_steps, DType::i64, device, MemoryCategory::optimizer);
      scale = arrays::full({}, options.init_scale, DType::f32, device, MemoryCategory::optimizer);
    }
    return arrays::to_device(scale, device);
  }

  LossScalerOptions options;
  std::int64_t init_clean_steps = 0;
  Array scale;
  Array clean_steps;
  std::map<std::weak_ptr<optim::OptimizerState>, Progress, std::owner_less<>> progress;
  bool warned_of_idle_update = false;
  Revision revision;
};

LossScaler::LossScaler(const LossScalerOptions& options) : state_(std::make_shared<State>()) {
  constexpr double smallest = std::numeric_limits<float>::min();
  constexpr double largest = std::numeric_limits<float>::max();
  check(options.min_scale >= smallest && options.min_scale <= options.init_scale &&
            options.init_scale <= largest,
        "LossScaler: expected 0 < min_scale <= init_scale within FP32's range, got ", options.min_scale,
        " and ", options.init_scale);
  check(options.growth_factor > 1, "LossScaler: expected a growth_factor above 1, got ",
        options.growth_factor);
  check(options.backoff_factor > 0 && options.backoff_factor < 1,
        "LossScaler: expected a backoff_factor between 0 and 1, got ", options.backoff_factor);
  check(options.growth_interval > 0, "LossScaler: expected a positive growth_interval, got ",
        options.growth_interval);
  state_->options = options;
  note_created(state_.get());
}

const LossScalerOptions& LossScaler::options() const { return state_->options; }

Tensor LossScaler::scale(const Tensor& loss) {
  if (!options().enabled) return loss;
  // The first scale, 65536, is already past FP16.
  Tensor scaled =
      loss.to(promote_types(loss.dtype(), DType::f32)) * make_tensor(state_->scale_on(loss.device()));
  if (const auto& node = scaled.impl().edge.node)
    node->site = Site::with(node->site, &Site::scales_loss, true);
  return scaled;
}

void LossScaler::unscale(optim::Optimizer& optimizer) {
  if (!options().enabled) return;
  const auto& state = optimizer.state();
  if (const auto earlier = state_->progress.find(state); earlier != state_->progress.end()) {
    fail("LossScaler::unscale: this optimiser has already ",
         earlier->second.stepped ? "stepped" : "been unscaled", " since the last update()");
  }
  require_scaled("LossScaler::unscale", *state);
  const Array scale = state_->scale_on(state->device());
  const Array inverse = arrays::map(fn::Div{}, DType::f32, {1.0, scale});
  const auto token = std::make_shared<bool>();
  state_->progress[state] = {state->inspect({.loss_scale = scale}).overflow, false, token};
  for (const Tensor& parameter : optimizer.parameters()) {
    if (parameter.impl().leaf() != nullptr) leaf_to_change(parameter.impl().edge.node).unscaled = token;
    if (parameter.grad().defined()) parameter.grad().mul_(make_tensor(inverse));
  }
}

optim::StepResult LossScaler::step(optim::Optimizer& optimizer) {
  if (!options().enabled) return optimizer.step();
  const auto& state = optimizer.state();
  optim::Scaling scaling{.loss_scale = state_->scale_on(state->device()), .skip_on_overflow = true};
  if (const auto earlier = state_->progress.find(state); earlier != state_->progress.end()) {
    check(!earlier->second.stepped,
          "LossScaler::step: this optimiser has already stepped since the last update()");
    scaling.loss_scale = {};
    scaling.earlier_overflow = earlier->second.overflow;
  } else {
    require_scaled("LossScaler::step", *state);
  }
  const optim::Decision decision = state->step(scaling);
  state_->progress[state] = {decision.overflow, true};
  return decision.result();
}

void LossScaler::update() {
  if (state_->progress.empty()) {
    if (options().enabled) {
      warn_once(state_->warned_of_idle_update,
                "LossScaler::update has been shown no gradients since the last update, so the scale cannot "
                "follow their overflows; call scaler.step(optimizer) or scaler.unscale(optimizer) before it");
    }
    return;
  }
  note_change(state_);
  const Device device = state_->scale.device();
  Array overflow;
  for (const auto& entry : state_->progress) {
    const Array found = arrays::to_device(entry.second.overflow, device);
    overflow = overflow.defined() ? arrays::map(fn::Maximum{}, DType::boolean, {overflow, found}) : found;
  }
  run(device,
      LossScaleSpec{state_->scale.buffer().as<float>(), state_->clean_steps.buffer().as<std::int64_t>(),
                    overflow.buffer().as<bool>(), options().growth_factor, options().backoff_factor,
                    options().growth_interval, static_cast<float>(options().min_scale)});
  state_->scale.storage().mark_written();
  state_->progress.clear();
}

float LossScaler::get_scale() const {
  if (!options().enabled) return 1;
  return state_->scale.defined() ? make_tensor(state_->scale).item<float>()
                                 : static_cast<float>(options().init_scale);
}

std::int64_t LossScaler::growth_tracker() const {
  return state_->scale.defined() ? make_tensor(state_->clean_steps).item<std::int64_t>()
                                 : state_->init_clean_steps;
}

StateDict LossScaler::state_dict() const {
  const auto number = [](auto value) { return from_vector(std::vector{value}, {}); };
  StateDict state{{"scale", number(get_scale())},
                  {"growth_tracker", number(growth_tracker())},
                  {"growth_factor", number(options().growth_factor)},
                  {"backoff_factor", number(options().backoff_factor)},
                  {"growth_interval", number(options().growth_interval)}};
  if (!options().enabled) state.emplace(disabled_key, number(std::int64_t{1}));
  return state;
}

void LossScaler::load_state_dict(const StoredStateDict& stored) {
  const bool was_enabled = !stored.contains(disabled_key);
  const StateDict numbers = LossScaler({.enabled = was_enabled}).state_dict();
  CheckedLoad(numbers, stored).apply();
  if (!options().enabled) return;
  const auto scale = numbers.at("scale").item<double>();
  const auto interval = numbers.at("growth_interval").item<std::int64_t>();
  const auto tracker = numbers.at("growth_tracker").item<std::int64_t>();
  check(tracker >= 0, "LossScaler: expected a growth_tracker of 0 or more, got ", tracker);
  // Such a scale says nothing of the gradients, and in FP16 it would flush the small ones to zero.
  if (!was_enabled || is_fixed_at_one(scale, interval)) {
    if (!is_fixed_at_one(get_scale(), options().growth_interval))
      write_log(
          LogLevel::warning,
          concat("LossScaler: the state is of a scaler that was off, so the scale stays at ", get_scale()));
    return;
  }
  const LossScaler loaded({.init_scale = scale,
                           .growth_factor = numbers.at("growth_factor").item<double>(),
                           .backoff_factor = numbers.at("backoff_factor").item<double>(),
                           .growth_interval = interval,
                           .min_scale = std::min(scale, options().min_scale)});
  if (scale <= 1 && get_scale() > 1)
    write_log(LogLevel::warning,
              concat("LossScaler: the loaded scale is ", scale,
                     ", which lifts no small gradient; the scaler that saved it may have been off"));
  note_change(state_);
  state_->revision.advance();
  state_->options = loaded.options();
  state_->init_clean_steps = tracker;
  state_->scale = state_->clean_steps = {};
  state_->progress.clear();
}

LossScaler enable_mixed_precision(nn::Module& model, LossScaler scaler) {
  model.set_mixed_precision(true);
  return scaler;
}

}  // namespace halftape
