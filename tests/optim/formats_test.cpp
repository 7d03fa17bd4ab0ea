#include <halftape/io/safetensors.h>

#include <algorithm>
#include <cmath>

#include "backend/math/dynamic_map.h"
#include "support/resources.h"
#include "support/tensors.h"

// 8-bit state and BF16 weights.

namespace halftape {
namespace {

StateDict from_bitsandbytes() { return io::load_safetensors(fixtures / "adam_8bit.safetensors"); }

TEST(DynamicMap, HasTheLevelsOfBitsandbytesAndFindsTheNearest) {
  for (const bool is_signed : {true, false}) {
    const math::DynamicMap map{is_signed};
    const Floats levels = values_of(from_bitsandbytes().at(is_signed ? "signed_map" : "unsigned_map"));
    for (int code = 0; code < 256; ++code) {
      EXPECT_FLOAT_EQ(map.level(code), levels[code]) << code;
      EXPECT_EQ(map.code(levels[code]), code);
      if (code == 0) continue;
      const auto between = [&](float share) {
        return map.code(std::lerp(levels[code - 1], levels[code], share));
      };
      // Only 0 becomes 0.
      EXPECT_EQ(between(0.499f), levels[code - 1] == 0 ? code : code - 1);
      EXPECT_EQ(between(0.501f), levels[code] == 0 ? code - 1 : code);
    }
    EXPECT_EQ(map.code(-1), 0);
  }
}

HT_DEVICE_SUITE(Formats);

TEST_P(Formats, EightBitAdamWMatchesBitsandbytes) {
  constexpr std::int64_t count = 4203;
  const Tensor weight = wave({count}, 0).to(DType::f32).to(device()).set_requires_grad();
  const Tensor bias = zeros({4095}, trainable());
  optim::AdamW optimizer(Tensors{weight, bias},
                         {.lr = 0.01, .beta2 = 0.95, .weight_decay = 0.1, .state_dtype = DType::u8});
  for (int step = 1; step <= 3; ++step) {
    const Tensor grad = (wave({count}, step) + 0.75) * sign(wave({count}, 0)) * exp(4 * wave({count}, 9));
    weight.set_grad(grad.to(DType::f32).to(device()));
    optimizer.step();
  }
  const StateDict expected = from_bitsandbytes();
  const StateDict state = optimizer.state_dict();
  EXPECT_TRUE(close_to(weight, expected.at("weight"), 1e-5));
  EXPECT_TRUE(close_to(state.at("parameter.0.scales"), expected.at("scales"), 1e-5));
  for (const std::string name : {"first_moment", "second_moment"}) {
    const Tensor apart =
        abs(state.at("parameter.0." + name).to(Device::cpu()).to(DType::f32) - expected.at(name));
    EXPECT_LE(max(apart).item<float>(), 1) << name;
    EXPECT_LE(mean(apart).item<float>(), 0.01) << name;
    EXPECT_EQ(state.at("parameter.1." + name).dtype(), DType::f32);
  }
  EXPECT_ERROR(optim::AdamW(Tensors{weight, bias}).load_state_dict(state), "the stored state is in 8 bits");
}

TEST_P(Formats, AGradientThatIsNotFiniteSpoilsNoBlock) {
  const Tensor weight = zeros({4096}, trainable());
  optim::SGD optimizer({weight}, {.lr = 1, .momentum = 0.5, .state_dtype = DType::u8});
  weight.set_grad(cat({data({inf, not_a_number}), ones({4094}, on())}));
  optimizer.step();
  weight.set_grad(zeros({4096}, on()));
  optimizer.step();
  EXPECT_THAT(values_of(slice(weight, 0, 0, 2)), Each(0));
  EXPECT_THAT(values_of(slice(weight, 0, 2, 4096)), Each(-1.5));
}

TEST_P(Formats, Bf16WeightsKeepUpdatesThatNearestWouldLose) {
  const auto expect_drift = [](optim::Optimizer&& optimizer) {
    const Tensor weight = optimizer.parameters()[0];
    weight.set_grad(ones(weight.shape(), on(DType::bf16)));
    for (int step = 0; step < 10; ++step)
      EXPECT_FLOAT_EQ(optimizer.step().grad_norm.item<float>(), std::sqrt(4099.0f));
    // Below 1 the spacing is 0.0039. An element's deviation is 0.0054, so the mean's is under 0.0001.
    EXPECT_NEAR(mean(weight.to(DType::f32)).item<float>(), 0.99, 4e-4);
  };
  const auto weights = [] { return Tensors{ones({4099}, trainable(DType::bf16))}; };
  expect_drift(optim::SGD(weights(), {.lr = 1e-3}));
  expect_drift(optim::Lion(weights(), {.lr = 1e-3}));
  for (const DType state : {DType::f32, DType::bf16, DType::u8})
    expect_drift(optim::AdamW(weights(), {.lr = 1e-3, .weight_decay = 0, .state_dtype = state}));
}

TEST_P(Formats, Bf16WeightsRoundAlikeOnBothBackEndsAndNeverToInfinity) {
  constexpr float largest = 0x1.FEp127f;
  const auto trained = [](Device where) {
    const Tensor extremes = from_vector(Floats{largest, -inf}, {2});
    Tensors weights{
        cat({extremes, wave({299}, 0).to(DType::f32)}).to(DType::bf16).to(where).set_requires_grad(),
        ones({301}, {DType::f32, where, true})};
    const Tensor grad =
        cat({from_vector(Floats{-0x1.8p122f, 1}, {2}), wave({299}, 1).to(DType::f32)}).to(where);
    for (const Tensor& weight : weights) weight.set_grad(grad.to(weight.dtype()));
    optim::SGD optimizer(weights, {.lr = 0.125});
    for (int step = 0; step < 4; ++step) optimizer.step();
    return weights;
  };
  const Tensors weights = trained(device());
  EXPECT_THAT(values_of(slice(weights[0], 0, 0, 2)), ElementsAre(largest, -inf));
  EXPECT_TRUE(same_bits(weights, trained(Device::cpu())));
}

}  // namespace
}  // namespace halftape
