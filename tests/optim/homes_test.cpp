#include "support/tensors.h"

// The oracle is the same steps with every array on the device.

namespace halftape {
namespace {

template <class Optimizer>
void expect_same_bits_from_the_host(std::int64_t count, DType weights, DType state, int steps) {
  const Tensor values = wave({count}, 0).to(weights).to(Device::cuda());
  const auto trained = [&](Home home) {
    // The vector stays, so that the step has parameters of both kinds.
    const Tensors parameters{values.clone().set_requires_grad(),
                             slice(values, 0, 0, 5).clone().set_requires_grad()};
    Optimizer optimizer(parameters, {.lr = 0.01, .max_grad_norm = 1, .state_dtype = state});
    for (const Tensor& parameter : parameters) parameter.set_grad(parameter.detach().clone());
    for (const Tensor& array : {parameters[0], parameters[0].grad()}) set_home(array, home);
    for (const auto& [key, array] : filter_state_dict(optimizer.state_dict(), "parameter.0")) {
      if (key != "steps") set_home(array, home);
    }
    Tensor norm;
    for (int step = 0; step < steps; ++step) norm = optimizer.step().grad_norm;
    EXPECT_EQ(home_of(parameters[0]), home);
    StateDict results = optimizer.state_dict();
    results.insert({{"norm", norm}, {"matrix", parameters[0]}, {"vector", parameters[1]}});
    return results;
  };
  EXPECT_TRUE(same_state(trained(Home::host), trained(Home::device))) << count << weights << state;
}

HT_CUDA_SUITE(OptimizerHomes);

TEST_P(OptimizerHomes, ChangeNoBitInAnyFormat) {
  for (const DType state : {DType::f32, DType::bf16, DType::u8}) {
    const DType weights = state == DType::f32 ? DType::f32 : DType::bf16;
    expect_same_bits_from_the_host<optim::AdamW>(4203, weights, state, 2);
    expect_same_bits_from_the_host<optim::Lion>(4203, weights, state, 2);
  }
}

TEST_P(OptimizerHomes, StateAndAveragesAreBornThereAndFollow) {
  const Tensor weight = ones({1 << 16}, trainable());
  set_state_home(weight, Home::host);
  const std::size_t before = live_bytes();
  const optim::Lion optimizer({weight});
  EXPECT_EQ(home_of(optimizer.state_dict().at("parameter.0.momentum")), Home::host);
  const optim::WeightAverage average({weight});
  EXPECT_LT(live_bytes() - before, KiB);
  set_state_home(weight, Home::device);
  EXPECT_NEAR(live_bytes() - before, 2 * weight.nbytes(), KiB);
  EXPECT_THAT(values_of(average.averages()[0]), Each(1));
}

TEST_P(OptimizerHomes, SlicesChangeNoBit) {
  // At 12 bytes an element, this is just over one visit.
  expect_same_bits_from_the_host<optim::AdamW>(1'400'003, DType::f32, DType::bf16, 1);
}

}  // namespace
}  // namespace halftape
