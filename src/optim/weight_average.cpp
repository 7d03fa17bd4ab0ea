#include <halftape/nn/lazy.h>
#include <halftape/weight_average.h>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/observer.h"
#include "nn/homes.h"
#include "nn/state_dict.h"

namespace halftape::optim {

WeightAverage::WeightAverage(Tensors params, double decay) : params_(std::move(params)), decay_(decay) {
  check(decay >= 0 && decay <= 1, "WeightAverage: expected a decay from 0 to 1, got ", decay);
  for (const Tensor& parameter : params_) {
    check(!nn::is_lazy(parameter),
          "WeightAverage: a parameter is still lazy; call materialize_lazy_params first");
    check(is_floating(parameter.dtype()), "WeightAverage: expected floating parameters, got ",
          parameter.dtype());
    const Leaf* leaf = parameter.impl().leaf();
    const BornAway at_home(leaf != nullptr ? leaf->state_home : Home::device, MemoryCategory::optimizer,
                           parameter.device());
    const Array average = arrays::clone(array_of(parameter), DType::f32, MemoryCategory::optimizer);
    note_state_of(parameter, average);
    averages_.push_back(make_tensor(average));
  }
}

void WeightAverage::update(const Tensor& skipped) const {
  check(!skipped.defined() || (skipped.dtype() == DType::boolean && skipped.dim() == 0),
        "WeightAverage::update: expected a step's boolean `skipped`");
  for (std::size_t i = 0; i < params_.size(); ++i) {
    const Device device = averages_[i].device();
    check(params_[i].device() == device && (!skipped.defined() || skipped.device() == device),
          "WeightAverage::update: expected the parameters and `skipped` on ", device,
          ", where the average is");
  }
  const auto rate = static_cast<float>(1 - decay_);
  const Array rate_or_zero =
      skipped.defined() ? arrays::map(fn::Where{}, DType::f32, {array_of(skipped), 0.0, rate}) : Array();
  const arrays::MapInput share = skipped.defined() ? arrays::MapInput(rate_or_zero) : rate;
  for (std::size_t i = 0; i < params_.size(); ++i) {
    Observer::tell(&Observer::on_input, params_[i]);
    const Array& average = array_of(averages_[i]);
    arrays::map_into(average, fn::Lerp{}, {average, array_of(params_[i]), share});
    averages_[i].mark_modified();
  }
}

void WeightAverage::copy_to(const Tensors& targets) const {
  check(targets.size() == averages_.size(), "WeightAverage::copy_to: expected ", averages_.size(),
        " tensors, got ", targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i) {
    check(targets[i].shape() == averages_[i].shape(), "WeightAverage::copy_to: expected tensor ", i,
          " to be ", averages_[i].shape(), ", got ", targets[i].shape());
  }
  for (std::size_t i = 0; i < targets.size(); ++i) targets[i].detach().copy_(averages_[i]);
}

StateDict WeightAverage::state_dict() const {
  StateDict all;
  for (std::size_t i = 0; i < averages_.size(); ++i)
    all.emplace(concat("parameter.", i, ".average"), averages_[i]);
  return all;
}

void WeightAverage::load_state_dict(const StoredStateDict& stored) const {
  CheckedLoad(state_dict(), stored).apply();
}

}  // namespace halftape::optim
