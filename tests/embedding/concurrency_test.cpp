#include <future>
#include <latch>
#include <thread>

#include "embedding/small_job.h"
#include "support/tensors.h"

// `./run threads` runs these under ThreadSanitizer.

namespace halftape {
namespace {

constexpr int thread_count = 3;

/// Starts `work(index)` on that many threads at the same moment, and gives their results.
template <class Work>
auto on_threads(int count, const Work& work) {
  std::latch ready(count);
  std::vector<std::future<decltype(work(0))>> running;
  running.reserve(count);
  for (int i = 0; i < count; ++i)
    running.push_back(std::async(std::launch::async, [&, i] { return ready.arrive_and_wait(), work(i); }));
  std::vector<decltype(work(0))> results;
  results.reserve(count);
  for (auto& result : running) results.push_back(result.get());
  return results;
}

HT_DEVICE_SUITE(HostThreads);

TEST_P(HostThreads, EachTrainsItsModelAsIfAlone) {
  const std::size_t before = live_bytes();
  {
    std::array<Tensors, thread_count> alone;
    for (int seed = 0; seed < thread_count; ++seed) alone[seed] = SmallJob(device(), seed).train();
    EXPECT_FALSE(same_bits(alone[0], alone[1]));
    for (const bool own_streams : {true, false}) {
      const auto weights = on_threads(thread_count, [&](int seed) {
        const StreamGuard guard(own_streams ? Stream::create(device()) : Stream(device()));
        return SmallJob(device(), seed).train();
      });
      for (int seed = 0; seed < thread_count; ++seed)
        EXPECT_TRUE(same_bits(weights[seed], alone[seed])) << seed;
    }
  }
  EXPECT_EQ(live_bytes(), before);
  empty_cache(device());
}

TEST_P(HostThreads, ShareWeightsThatTheyOnlyRead) {
  const Tensor weight = from_vector({1.0, 2.0, 3.0, 4.0}, {2, 2}, trainable());
  synchronize(device());
  const auto gradients = on_threads(thread_count, [&](int i) {
    const StreamGuard guard(Stream::create(device()));
    const Autocast amp(DType::f16);
    const auto layer = [weight](const Tensor& x) { return relu(linear(x, weight)); };
    return values_of(grad({sum(checkpoint(layer, full({1, 2}, i + 1.0, on())))}, {weight})[0]);
  });
  for (int i = 0; i < thread_count; ++i) EXPECT_THAT(gradients[i], Each(i + 1));
  EXPECT_FALSE(weight.grad().defined());
}

TEST_P(HostThreads, HandOverTensorsAndGraphs) {
  const std::size_t before = live_bytes();
  {
    const Tensor x = parameter({1, 2, 3});
    const auto cube = [](const Tensor& t) { return t * t * t; };
    Tensor loss = std::async(std::launch::async, [&] { return sum(checkpoint(cube, x)); }).get();
    std::thread([graph = std::move(loss)] { graph.backward(); }).join();
    EXPECT_THAT(values_of(x.grad()), ElementsAre(3, 12, 27));
  }
  EXPECT_EQ(live_bytes(), before);
}

TEST_P(HostThreads, TrainBesideADryRunAndAnEmptiedCache) {
  const auto flops = [] {
    SmallJob job(device(), 0);
    return dry_run([&] { job.step(); }, {.device = device()}).matmul_flops;
  };
  const double expected = flops();
  const auto weights = on_threads(3, [&](int role) {
    if (role == 0) return SmallJob(device(), 1).train();
    if (role == 1) {
      EXPECT_EQ(flops(), expected);
    }
    for (int i = 0; role == 2 && i < 200; ++i) {
      empty_cache(device());
      const MemoryStats stats = memory_stats(device());
      EXPECT_LE(stats.live_bytes, stats.reserved_bytes);
      std::this_thread::yield();
    }
    return Tensors();
  });
  EXPECT_TRUE(same_bits(weights[0], SmallJob(device(), 1).train()));
}

TEST_P(HostThreads, OutOfMemoryNamesItsOwnThreadsMonitor) {
  const MemoryManager quiet({.device = device(), .on_report = [](const MemoryReport&) {}});
  std::latch all_inside(thread_count);
  const auto messages = on_threads(thread_count, [&](int i) {
    const MemoryMonitor monitor("job " + std::to_string(i), quiet);
    all_inside.arrive_and_wait();
    return error_of([] { empty({std::int64_t{1} << 48}, on()); });
  });
  for (int i = 0; i < thread_count; ++i)
    EXPECT_THAT(messages[i], HasSubstr("in 'job " + std::to_string(i) + "':"));
}

TEST(TwoGpus, TrainAtOnceFromAThreadEach) {
  if (cuda_device_count() < 2) GTEST_SKIP() << "needs two CUDA devices";
  const auto weights = on_threads(2, [](int index) { return SmallJob(Device::cuda(index), index).train(); });
  for (int index = 0; index < 2; ++index)
    EXPECT_TRUE(same_bits(weights[index], SmallJob(Device::cuda(index), index).train()));
}

}  // namespace
}  // namespace halftape
