#include <omp.h>

#include "support/tensors.h"

namespace halftape {
namespace {

TEST(CpuThreads, ChangeNoBits) {
  const auto gradients_on = [](int threads) {
    omp_set_num_threads(threads);
    manual_seed(1);
    nn::TransformerEncoderLayer layer(72, 3, {.dim_feedforward = 300, .norm_first = true});
    for (const bool half : {false, true}) {  // BF16 may go to oneDNN.
      const Autocast autocast({.dtype = DType::bf16, .enabled = half});
      mean(pow(layer(randn({5, 111, 72})), 2)).backward();
    }
    return gradients_of(layer.parameters());
  };
  const int original = omp_get_max_threads();
  const Tensors alone = gradients_on(1);
  for (const int threads : {2, 7}) EXPECT_TRUE(same_bits(gradients_on(threads), alone)) << threads;
  omp_set_num_threads(original);
}

}  // namespace
}  // namespace halftape
