#include "support/tensors.h"

// .ci/simulate.py also counts the launches of the `Tuning` tests, to see that each switch changes what runs.

namespace halftape {
namespace {

struct RestoreSwitches {
  ~RestoreSwitches() {
    set_allow_tf32(false);
    set_matmul_autotune(false);
    set_deterministic(true);
  }
};

TEST(Switches, StartSafeAndOneCallSetsThemAll) {
  const RestoreSwitches restore;
  EXPECT_THAT((std::array{allow_tf32(), matmul_autotune(), deterministic()}),
              ElementsAre(false, false, true));
  optimize_memory_efficient_ops();
  EXPECT_THAT((std::array{allow_tf32(), matmul_autotune(), deterministic()}), ElementsAre(true, true, false));
}

HT_CUDA_SUITE(Tuning);

TEST_P(Tuning, Tf32RoundsTheInputs) {
  const RestoreSwitches restore;
  const auto product = [] {
    return max(matmul(full({256, 256}, 1 + 0x1p-13, on()), ones({256, 256}, on()))).item<float>();
  };
  EXPECT_EQ(product(), 256 + 0x1p-5);
  set_allow_tf32(true);
  const bool has_tf32 = device_properties(device()).compute_capability >= 80;
  EXPECT_EQ(product(), has_tf32 ? 256 : 256 + 0x1p-5);
}

TEST_P(Tuning, AutotuneKeepsResultsAndMemory) {
  const RestoreSwitches restore;
  const Tensor x = randn({24, 40}, on());
  const Tensor weight = randn({16, 40}, trainable());
  const Tensor bias = randn({16}, on());
  const auto two_passes = [&] {
    weight.set_grad({});
    reset_peak_memory(device());
    for (int pass = 0; pass < 2; ++pass) sum(tanh(linear(x, weight, bias))).backward();
    return std::pair(weight.grad().to(Device::cpu()), memory_stats(device()).peak_bytes);
  };
  const auto [guessed, guessed_peak] = two_passes();
  set_matmul_autotune(true);
  const auto [timed, timed_peak] = two_passes();
  EXPECT_TRUE(close_to(timed, guessed, tolerance_of(DType::f32)));
  EXPECT_EQ(timed_peak, guessed_peak);
  EXPECT_TRUE(same_bits({two_passes().first}, {timed}));
}

TEST_P(Tuning, EmbeddingSumsInOrderUnlessToldOtherwise) {
  const RestoreSwitches restore;
  const Tensor ids = (rand({500}) * 3).to(DType::i64);
  const Tensor seed = randn({500, 9});
  const auto gradient_on = [&](Device where) {
    const Tensor table = zeros({3, 9}, {.device = where, .requires_grad = true});
    embedding(ids.to(where), table).backward(seed.to(where));
    return table.grad();
  };
  EXPECT_TRUE(same_bits({gradient_on(device())}, {gradient_on(Device::cpu())}));
  set_deterministic(false);
  EXPECT_TRUE(close_to(gradient_on(device()), gradient_on(Device::cpu()), tolerance_of(DType::f32)));
}

}  // namespace
}  // namespace halftape
