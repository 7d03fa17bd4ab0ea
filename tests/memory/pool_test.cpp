#include <algorithm>
#include <random>

#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

Tensor block_of(std::size_t bytes, Device device) {
  return empty({static_cast<std::int64_t>(bytes)}, {DType::u8, device});
}

HT_DEVICE_SUITE(MemoryPool);

TEST_P(MemoryPool, CachesUntilToldToLetGo) {
  const ScriptedMemory memory(device(), true);
  for (int i = 0; i < 3; ++i) block_of(5 * MiB, device());
  EXPECT_EQ(memory->allocations, 1U);
  EXPECT_EQ(memory_stats(device()).reserved_bytes, memory->outstanding_bytes);
  empty_cache(device());
  EXPECT_EQ(memory->outstanding_bytes, 0U);
}

TEST_P(MemoryPool, WithoutCachingEachAllocationIsExact) {
  const ScriptedMemory memory(device(), false);
  const Tensor kept = block_of(13, device());
  block_of(1000, device());
  EXPECT_EQ(memory->outstanding_bytes, 13U);
}

TEST_P(MemoryPool, TensorsOutliveAChangeOfResource) {
  const ScriptedMemory memory(device(), true);
  Tensor old = ones({3}, on());
  set_memory_resource(device(), nullptr);
  EXPECT_EQ(sum(old).item<float>(), 3);
  old = {};
  EXPECT_EQ(memory->outstanding_bytes, 0U);
}

TEST_P(MemoryPool, PiecesNeverOverlapAndARepeatTakesNothingNew) {
  const ScriptedMemory memory(device(), true);
  const auto churn = [] {
    std::mt19937 random(1);
    Tensors live(40);
    for (int i = 0; i < 600; ++i) {
      Tensor& slot = live[random() % live.size()];
      slot = block_of(1 + random() % (std::size_t{16} << random() % 19), device());
      const auto* begin = static_cast<const char*>(slot.data_ptr());
      ASSERT_EQ(std::ranges::count_if(live,
                                      [&](const Tensor& other) {
                                        if (!other.defined()) return false;
                                        const auto* start = static_cast<const char*>(other.data_ptr());
                                        return start < begin + slot.nbytes() &&
                                               begin < start + other.nbytes();
                                      }),
                1);
    }
  };
  churn();
  const std::size_t first_time = memory->allocations;
  churn();
  EXPECT_EQ(memory->allocations, first_time);
  empty_cache(device());
  EXPECT_EQ(memory->outstanding_bytes, 0U);
}

TEST_P(MemoryPool, ASmallTensorDoesNotPinALargeBlock) {
  const ScriptedMemory memory(device(), true);
  set_memory_limit(device(), GiB);
  block_of(800 * MiB, device());
  const Tensors small{block_of(MiB, device()), block_of(20 * MiB, device())};
  const Tensor large = block_of(900 * MiB, device());
  EXPECT_LE(memory->outstanding_bytes, GiB);
  EXPECT_ERROR(block_of(200 * MiB, device()), "under a limit of 1.0 GiB");
}

TEST_P(MemoryPool, OutOfMemorySaysWhatHoldsTheMemory) {
  const ScriptedMemory memory(device(), true);
  nn::Linear model(512, 512, {.bias = false});
  const optim::AdamW optimizer(model.to(device()).parameters());
  model.weight().set_grad(zeros_like(model.weight()));
  const Tensor activation = block_of(3 * MiB, device());
  const MemoryManager quiet({.device = device(), .on_report = [](const MemoryReport&) {}});
  const MemoryMonitor outer("epoch", quiet);
  const MemoryMonitor inner("step", quiet);
  const std::string message = error_of([] { block_of(1024 * 1024 * GiB, device()); });
  EXPECT_THAT(message, HasSubstr("in 'epoch/step': asked for 1048576.0 GiB"));
  EXPECT_THAT(
      message,
      HasSubstr("weights 1.0 MiB, gradients 1.0 MiB, optimizer 2.0 MiB, activations 3.0 MiB, workspace 0 B"));
  EXPECT_THAT(message, HasSubstr("Try a smaller batch"));
}

}  // namespace
}  // namespace halftape
