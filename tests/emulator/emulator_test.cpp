#include <gmock/gmock.h>

#include "emulator/guarded_memory.h"
#include "kernels/ptx.cuh"

// Each test runs a sound kernel, and the same one with a fault planted in it.

namespace halftape::emulator {
namespace {

namespace ptx = kernels::ptx;
using ::testing::Each;
using ::testing::IsNan;
using Floats = std::vector<float>;

class DeviceFloats {
 public:
  explicit DeviceFloats(std::size_t count) : count_(count) {
    EXPECT_EQ(cudaMalloc(&data_, count * sizeof(float)), cudaSuccess);
  }
  explicit DeviceFloats(const Floats& values) : DeviceFloats(values.size()) {
    EXPECT_EQ(cudaMemcpyAsync(data_, values.data(), count_ * sizeof(float), cudaMemcpyDefault), cudaSuccess);
  }
  ~DeviceFloats() { EXPECT_EQ(cudaFree(data_), cudaSuccess); }
  DeviceFloats(const DeviceFloats&) = delete;
  DeviceFloats& operator=(const DeviceFloats&) = delete;

  operator float*() const { return data_; }

  Floats read() const {
    Floats values(count_);
    EXPECT_EQ(cudaMemcpyAsync(values.data(), data_, count_ * sizeof(float), cudaMemcpyDefault), cudaSuccess);
    return values;
  }

 private:
  std::size_t count_;
  float* data_ = nullptr;
};

cudaLaunchConfig_t one_block(unsigned threads, std::size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  return {1, threads, shared_bytes, stream, nullptr, 0};
}

template <class Kernel, class... Arguments>
void run(const cudaLaunchConfig_t& config, Kernel kernel, const Arguments&... arguments) {
  EXPECT_EQ(cudaLaunchKernelEx(&config, kernel, arguments...), cudaSuccess);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
}

/// Between a buffer and its guard pages, AddressSanitizer is the first to see an access.
const char* in_the_margin(const char* message) {
  return HALFTAPE_SANITIZE != 0 ? "use-after-poison" : message;
}

__global__ void write_ones(float* out, int first, int end) {
  if (const int i = first + static_cast<int>(threadIdx.x); i < end) out[i] = 1;
}

__global__ void copy_one(float* out, const float* in, int index) { *out = in[index]; }

TEST(Emulator, CatchesAnAccessOutOfBounds) {
  const DeviceFloats out(64);
  run(one_block(128), write_ones, out, 0, 64);
  EXPECT_THAT(out.read(), Each(1));
  EXPECT_DEATH(run(one_block(128), write_ones, out, 0, 65),
               "out of bounds, at byte 256 of 256 bytes of device memory.*block 0 of 1, thread 64 of 128");
  EXPECT_DEATH(run(one_block(1), copy_one, out, out, 64), "out of bounds, at byte 256");
  EXPECT_DEATH(run(one_block(1), copy_one, out, DeviceFloats(1 << 14), -1), "out of bounds, at byte -4");
}

TEST(Emulator, CatchesAnAccessThatStopsShortOfTheGuardPage) {
  run(one_block(32), write_ones, DeviceFloats(5), 0, 5);
  EXPECT_DEATH(run(one_block(32), write_ones, DeviceFloats(5), 0, 6),
               in_the_margin("write out of bounds, at byte 20"));
  EXPECT_DEATH(run(one_block(32), write_ones, DeviceFloats(5), -1, 5),
               in_the_margin("write out of bounds, at byte -4"));

  const DeviceFloats out(Floats{0});
  const auto read_past_the_end = [&] { run(one_block(1), copy_one, out, DeviceFloats(Floats(5, 1)), 5); };
  if (HALFTAPE_SANITIZE != 0) {
    EXPECT_DEATH(read_past_the_end(), "use-after-poison");
  } else {
    read_past_the_end();
    EXPECT_THAT(out.read(), Each(IsNan()));
  }
}

TEST(Emulator, CatchesAnAccessToFreedMemory) {
  float* const freed = DeviceFloats(64);
  const DeviceFloats next(64);
  EXPECT_DEATH(run(one_block(1), write_ones, freed, 0, 1), "memory that is freed");
}

TEST(Emulator, KeepsADevicesMemoryFromTheHostAndFromOtherDevices) {
  if (!devices_are_protected()) GTEST_SKIP() << "this processor has no protection keys";
  const DeviceFloats memory(64);
  EXPECT_DEATH(*static_cast<volatile float*>(memory) = 1, "an access from the host");
  EXPECT_DEATH((cudaSetDevice(1), run(one_block(1), write_ones, memory, 0, 1)), "from another device");
}

__global__ void store_four(float* out) { __stwb(reinterpret_cast<float4*>(out), {1, 1, 1, 1}); }
__global__ void load_two(float* in) { *in = reinterpret_cast<float2*>(in)->y; }

TEST(Emulator, CatchesAMisalignedVector) {
  const DeviceFloats memory(8);
  run(one_block(1), store_four, memory + 4);
  run(one_block(1), load_two, memory + 2);
  EXPECT_DEATH(run(one_block(1), store_four, memory + 2), "misaligned address");
  if (HALFTAPE_SANITIZE != 0) {
    EXPECT_DEATH(run(one_block(1), load_two, memory + 1), "misaligned address");
  }
}

__global__ void write_shared(int dynamic_index, int static_index) {
  __shared__ std::array<float, 3> fixed;
  static_cast<float*>(ptx::dynamic_shared())[dynamic_index] = fixed[static_index] = 1;
}

TEST(Emulator, SharedMemoryHasExactBounds) {
  run(one_block(1, 20), write_shared, 4, 2);
  EXPECT_DEATH(run(one_block(1, 16), write_shared, 4, 2), "at byte 16 of 16 bytes of shared memory");
  EXPECT_DEATH(run(one_block(1, 20), write_shared, 5, 2), in_the_margin("at byte 20 of 20 bytes of shared"));
  EXPECT_DEATH(run(one_block(1, 20), write_shared, 4, 3), "out of bounds in a __shared__ array");
}

__global__ void read_then_write(float* out) {
  __shared__ std::array<float, 1> fixed;
  out[0] = std::exchange(fixed[0], 1);
  out[1] = std::exchange(*static_cast<float*>(ptx::dynamic_shared()), 1);
}

TEST(Emulator, MemoryThatNobodyWroteIsNan) {
  const DeviceFloats out(3);
  cudaLaunchConfig_t config = one_block(1, 4);
  config.gridDim = 2;
  run(config, read_then_write, out);
  EXPECT_THAT(out.read(), Each(IsNan()));
}

enum class Removed { nothing, barrier_before_reading, barrier_before_rewriting };

/// In each round one thread tells the others a number. Were threads always to run in one order, the first of
/// them could do without a barrier.
template <Removed Barrier, bool OneWarp>
__global__ void broadcast(float* sums, unsigned sender) {
  __shared__ std::array<float, 1> message;
  float sum = 0;
  for (int round = 1; round <= 8; ++round) {
    if (threadIdx.x == sender) message[0] = static_cast<float>(round);
    if (Barrier != Removed::barrier_before_reading) OneWarp ? __syncwarp() : __syncthreads();
    sum += message[0];
    if (Barrier != Removed::barrier_before_rewriting) OneWarp ? __syncwarp() : __syncthreads();
  }
  sums[threadIdx.x] = sum;
}

template <bool OneWarp>
void expect_both_barriers_needed(unsigned threads) {
  const DeviceFloats sums(threads);
  const Floats right(threads, 36);
  for (const unsigned sender : {0U, threads - 1}) {
    run(one_block(threads), broadcast<Removed::nothing, OneWarp>, sums, sender);
    EXPECT_EQ(sums.read(), right);
    run(one_block(threads), broadcast<Removed::barrier_before_reading, OneWarp>, sums, sender);
    EXPECT_NE(sums.read(), right);
    run(one_block(threads), broadcast<Removed::barrier_before_rewriting, OneWarp>, sums, sender);
    EXPECT_NE(sums.read(), right);
  }
}

TEST(Emulator, ARemovedBarrierGivesWrongResults) { expect_both_barriers_needed<false>(128); }
TEST(Emulator, ARemovedWarpBarrierGivesWrongResults) { expect_both_barriers_needed<true>(32); }

__global__ void meet(unsigned exiting, unsigned straying, unsigned shuffling) {
  if (threadIdx.x < exiting) return;
  if (threadIdx.x < straying) return __syncthreads();
  if (threadIdx.x < shuffling) __shfl_xor_sync(~0U, 1, 1);
  __syncthreads();
}

TEST(Emulator, SaysWhereThreadsWaitInVain) {
  run(one_block(64), meet, 0, 0, 32);
  EXPECT_DEATH(
      run(one_block(64), meet, 8, 0, 0),
      "divergent barrier.*0 to 7 have exited.*8 to 63 wait for the block at .*emulator_test.cpp:[0-9]+");
  EXPECT_DEATH(run(one_block(64), meet, 0, 32, 0), "divergent barrier.*0 to 31 wait.*32 to 63 wait");
  EXPECT_DEATH(run(one_block(64), meet, 0, 0, 40),
               "deadlock.*32 to 39 wait for the warp.*40 to 63 wait for the block");
}

__global__ void copy_through_shared(float* values) {
  auto* shared = static_cast<float*>(ptx::dynamic_shared());
  shared[0] = shared[1] = 5;
  ptx::copy_async<4>(shared, values, true);
  ptx::copy_async<4>(shared + 1, values, false);
  values[1] = shared[0];
  ptx::wait_for_copies();
  values[2] = shared[0];
  values[3] = shared[1];
}

TEST(Emulator, AnAsyncCopyLandsOnlyAtItsWait) {
  const DeviceFloats values(Floats{7, 7, 7, 7});
  run(one_block(1, 8), copy_through_shared, values);
  EXPECT_THAT(values.read(), ::testing::ElementsAre(7, IsNan(), 7, 0));
}

TEST(Emulator, RefusesALaunchThatAGpuWould) {
  const auto launch = [](const cudaLaunchConfig_t& config) {
    return cudaLaunchKernelEx(&config, write_shared, 0, 0);
  };
  EXPECT_EQ(launch(one_block(1025, 4)), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch(one_block(1, 49 << 10)), cudaErrorInvalidValue);
  const auto* entry = reinterpret_cast<const void*>(write_shared);
  EXPECT_EQ(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, 49 << 10), cudaSuccess);
  EXPECT_EQ(launch(one_block(1, 49 << 10)), cudaSuccess);
}

class EmulatorStreams : public ::testing::Test {
 protected:
  EmulatorStreams() {
    for (cudaStream_t* stream : {&first, &second}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  }
  ~EmulatorStreams() override {
    cudaEventDestroy(event);
    for (cudaStream_t stream : {first, second}) cudaStreamDestroy(stream);
  }

  void write_on(cudaStream_t stream) const {
    const cudaLaunchConfig_t config = one_block(1, 0, stream);
    EXPECT_EQ(cudaLaunchKernelEx(&config, write_ones, out, 0, 1), cudaSuccess);
  }

  void wait(cudaStream_t waiter, cudaStream_t other) const {
    EXPECT_EQ(cudaEventRecord(event, other), cudaSuccess);
    EXPECT_EQ(cudaStreamWaitEvent(waiter, event), cudaSuccess);
  }

  cudaStream_t first = nullptr;
  cudaStream_t second = nullptr;
  cudaEvent_t event = nullptr;
  DeviceFloats out = DeviceFloats(1);
};

TEST_F(EmulatorStreams, AMissingWaitReadsOldData) {
  write_on(first);
  EXPECT_THAT(out.read(), Each(IsNan()));
  wait(nullptr, first);
  EXPECT_THAT(out.read(), Each(1));
}

TEST_F(EmulatorStreams, ACaptureMustJoinItsStreamsAndNeverWait) {
  cudaGraph_t graph = nullptr;
  const auto capture = [&](const std::function<void()>& ending) {
    EXPECT_EQ(cudaStreamBeginCapture(first, cudaStreamCaptureModeRelaxed), cudaSuccess);
    wait(second, first);
    write_on(second);
    ending();
    return cudaStreamEndCapture(first, &graph);
  };
  EXPECT_EQ(capture([] {}), cudaErrorStreamCaptureUnjoined);
  EXPECT_EQ(capture([&] { cudaStreamSynchronize(second); }), cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(capture([&] { wait(first, second); }), cudaSuccess);
  cudaGraphDestroy(graph);
  cudaDeviceSynchronize();
  EXPECT_THAT(out.read(), Each(IsNan())) << "captured work has run";
}

}  // namespace
}  // namespace halftape::emulator
