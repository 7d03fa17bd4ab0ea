#include "optim/gradient_norm.h"

#include "autograd/node.h"
#include "backend/arrays.h"
#include "backend/run.h"
#include "optim/slices.h"

namespace halftape::optim {

GradientNorm::GradientNorm(const OptimizerState& state, const OptimizerState::Selection& covered)
    : state_(state), first_chunk_(state.parameters.size()) {
  OptimizerState::Selection sharded;
  for (const Parameter* parameter : covered) {
    if (parameter->gradient().is_in_shards()) {
      sharded.push_back(parameter);
      continue;
    }
    first_chunk_[state.position_of(*parameter)] = chunks_;
    chunks_ += optimizer_chunks(parameter->tensor.numel());
  }
  first_sharded_ = chunks_;
  for (const Parameter* parameter : sharded) {
    sharding_ = parameter->tensor.impl().leaf()->sharding.get();
    const std::int64_t own_chunks = optimizer_chunks(parameter->gradient().own_part().numel());
    first_chunk_[state.position_of(*parameter)] = chunks_ + sharding_->rank() * own_chunks;
    chunks_ += sharding_->ranks() * own_chunks;
  }
  sums_ = Array::empty({chunks_}, DType::i64, state.device(), MemoryCategory::workspace);
}

double* GradientNorm::sums_of(const Parameter& parameter) const {
  return sums_.buffer().as<double>() + first_chunk_[state_.position_of(parameter)];
}

void GradientNorm::clear() const { arrays::fill(sums_, 0); }

void GradientNorm::measure(const OptimizerState::Selection& chosen) const {
  // The other ranks' places hold zeros, so summing the bits as integers gives every rank every sum.
  const Array of_shards = sums_.sliced(0, first_sharded_, chunks_);
  arrays::fill(of_shards, 0);
  std::vector<GradientSlot> on_device;
  for (const Parameter* parameter : chosen) {
    const Array gradient = parameter->gradient().own_part();
    double* sums = sums_of(*parameter);
    if (!gradient.is_away() || gradient.numel() == 0) {
      on_device.push_back({gradient.buffer(), gradient.numel(), sums});
      continue;
    }
    visit_in_slices({&gradient, 1}, gradient.numel(), [&](std::int64_t begin, std::int64_t end) {
      const GradientSlot slot{elements_of(gradient, begin, end).buffer(), end - begin,
                              sums + begin / optimizer_chunk};
      run(state_.device(), SquareSumSpec{{&slot, 1}});
    });
  }
  run(state_.device(), SquareSumSpec{on_device});
  if (sharding_ != nullptr) sharding_->sum(of_shards);
}

void GradientNorm::decide(const Decision& decision, const Scaling& scaling, bool counts_step) const {
  decide_from(sums_.buffer().as<double>(), chunks_, decision, scaling, counts_step);
}

void GradientNorm::decide_for(const Parameter& parameter, const Decision& decision) const {
  decide_from(sums_of(parameter), optimizer_chunks(parameter.tensor.numel()), decision,
              {.skip_on_overflow = true}, false);
}

void GradientNorm::decide_from(const double* sums, std::int64_t chunks, const Decision& decision,
                               const Scaling& scaling, bool counts_step) const {
  run(state_.device(), DecideSpec{.chunk_sums = sums,
                                  .chunks = chunks,
                                  .loss_scale = scaling.loss_scale.buffer().as<float>(),
                                  .earlier_overflow = scaling.earlier_overflow.buffer().as<bool>(),
                                  .skip_on_overflow = scaling.skip_on_overflow,
                                  .max_norm = state_.options.max_grad_norm,
                                  .schedule = state_.options.schedule,
                                  .steps = state_.steps.buffer().as<std::int64_t>(),
                                  .counts_step = counts_step,
                                  .overflow = decision.overflow.buffer().as<bool>(),
                                  .skipped = decision.skipped.buffer().as<bool>(),
                                  .grad_norm = decision.grad_norm.buffer().as<float>(),
                                  .factors = decision.factors.buffer().as<StepFactors>()});
}

}  // namespace halftape::optim
