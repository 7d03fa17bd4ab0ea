#include <cuda_runtime_api.h>

#include "embedding/small_job.h"
#include "support/resources.h"
#include "support/tensors.h"

// The host's side of each test is written against the CUDA runtime alone.

namespace halftape {
namespace {

void expect_success(cudaError_t status) { EXPECT_EQ(status, cudaSuccess) << cudaGetErrorString(status); }

/// A stream of the host's, which halftape uses until the end of the scope.
class HostStream {
 public:
  explicit HostStream(Device device) : device_(device) {
    expect_success(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    guard_.emplace(Stream::borrow(device, stream_));
  }

  ~HostStream() {
    guard_.reset();
    empty_cache(device_);
    expect_success(cudaStreamDestroy(stream_));
  }

  HostStream(const HostStream&) = delete;
  HostStream& operator=(const HostStream&) = delete;

  operator cudaStream_t() const { return stream_; }

 private:
  Device device_;
  cudaStream_t stream_ = nullptr;
  std::optional<StreamGuard> guard_;
};

std::uint64_t used_bytes(cudaMemPool_t pool) {
  std::uint64_t bytes = 0;
  expect_success(cudaDeviceSynchronize());
  expect_success(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &bytes));
  return bytes;
}

int current_device() {
  int index = -1;
  expect_success(cudaGetDevice(&index));
  return index;
}

HT_CUDA_SUITE(HostCuda);

TEST_P(HostCuda, AStepRunsBetweenTheHostsCopiesOnItsStream) {
  float* pinned = nullptr;
  float* memory = nullptr;
  expect_success(cudaMallocHost(reinterpret_cast<void**>(&pinned), 4 * sizeof(float)));
  expect_success(cudaMalloc(reinterpret_cast<void**>(&memory), 4 * sizeof(float)));
  std::ranges::copy(Floats{1, 2, 3, 4}, pinned);
  {
    const HostStream stream(device());
    expect_success(cudaMemcpyAsync(memory, pinned, 4 * sizeof(float), cudaMemcpyDefault, stream));
    const Tensor weight = from_blob(memory, {1, 2}, {.device = device()}).set_requires_grad();
    optim::SGD optimizer({weight}, {.lr = 0.5});
    LossScaler scaler({.init_scale = 8});
    const Tensor x = from_blob(memory + 2, {1, 2}, {.device = device()});
    scaler.scale(autocast([&] { return sum(linear(x, weight)); }, {.dtype = DType::f16})()).backward();
    scaler.step(optimizer);
    expect_success(cudaMemcpyAsync(pinned, memory, 4 * sizeof(float), cudaMemcpyDefault, stream));
    expect_success(cudaStreamSynchronize(stream));
    EXPECT_THAT(Floats(pinned, pinned + 4), ElementsAre(-0.5, 0, 3, 4));
  }
  expect_success(cudaFree(memory));
  expect_success(cudaFreeHost(pinned));
}

TEST_P(HostCuda, AnErrorThatTheHostHasNotReadIsNotOurs) {
  const Tensor x = data({1, 2});
  void* pointer = nullptr;
  EXPECT_EQ(cudaMalloc(&pointer, std::size_t{1} << 50), cudaErrorMemoryAllocation);
  EXPECT_THAT(values_of(x + x), ElementsAre(2, 4));
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
}

TEST_P(HostCuda, TheAsyncResourceDrawsOnTheHostsPool) {
  const Tensors expected = SmallJob(device(), 1).train();
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device().index()};
  cudaMemPool_t pool = nullptr;
  expect_success(cudaMemPoolCreate(&pool, &properties));
  for (const bool caching : {true, false}) {
    const ScriptedMemory restored(device(), caching);
    set_memory_resource(device(), make_cuda_async_resource(device(), pool));
    const HostStream stream(device());
    const Tensor held = empty({MiB}, on());
    EXPECT_EQ(used_bytes(pool), 4 * MiB);
    EXPECT_TRUE(same_bits(SmallJob(device(), 1).train(), expected));
  }
  EXPECT_EQ(used_bytes(pool), 0U);
  expect_success(cudaMemPoolDestroy(pool));
}

TEST_P(HostCuda, TheAsyncResourceRunsOutAndCarriesOn) {
  cudaMemPool_t pool = nullptr;
  expect_success(cudaDeviceGetMemPool(&pool, device().index()));
  const ScriptedMemory restored(device(), true);
  set_memory_resource(device(), make_cuda_async_resource(device()));
  EXPECT_THROW(empty({std::int64_t{1} << 48}, on()), OutOfMemory);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_THAT(values_of(ones({3}, on())), Each(1));
  EXPECT_EQ(used_bytes(pool), 2 * MiB);
  empty_cache(device());
  EXPECT_EQ(used_bytes(pool), 0U);
}

class TwoGpusOfAHost : public ::testing::Test {
 protected:
  void SetUp() override {
    if (cuda_device_count() < 2) GTEST_SKIP() << "needs two CUDA devices";
  }
  void TearDown() override {
    if (!IsSkipped()) expect_success(cudaSetDevice(0));
  }
};

TEST_F(TwoGpusOfAHost, ItsCurrentDeviceStaysAsItWas) {
  for (const int current : {0, 1}) {
    expect_success(cudaSetDevice(current));
    const Device other = Device::cuda(1 - current);
    const ScriptedMemory restored(other, true);
    for (const auto& resource : {memory_resource(other), make_cuda_async_resource(other)}) {
      set_memory_resource(other, resource);
      const StreamGuard guard(Stream::create(other));
      const SaveScope offloading({.offload = true});
      SmallJob(other, 1).train();
      EXPECT_EQ(current_device(), current);
      EXPECT_THROW(empty({std::int64_t{1} << 48}, {.device = other}), OutOfMemory);
      empty_cache(other);
      EXPECT_EQ(current_device(), current);
    }
  }
}

TEST_F(TwoGpusOfAHost, OneTapeSpansBoth) {
  const Tensor x = from_vector({1.0, 2.0}, {2}, {.device = Device::cuda(0), .requires_grad = true});
  const Tensor y = from_vector({3.0, 5.0}, {2}, {.device = Device::cuda(1), .requires_grad = true});
  sum((x * x).to(Device::cuda(1)) * y).backward();
  EXPECT_EQ(x.grad().device(), Device::cuda(0));
  EXPECT_THAT(values_of(x.grad()), ElementsAre(6, 20));
  EXPECT_THAT(values_of(y.grad()), ElementsAre(1, 4));
  EXPECT_ERROR(x + y, "one device");
}

TEST_F(TwoGpusOfAHost, ACopysSourceMayChangeAtOnce) {
  for (const int index : {0, 1}) {
    const Tensor source = ones({1000});
    const Tensor copy = source.to(Device::cuda(index));
    source.zero_();
    EXPECT_THAT(values_of(copy), Each(1));
  }
}

TEST_F(TwoGpusOfAHost, AnAsyncResourceServesOnlyItsOwn) {
  const auto resource = make_cuda_async_resource(Device::cuda(0));
  EXPECT_ERROR(resource->allocate(256, Stream(Device::cuda(1))), "for cuda:0, got one for cuda:1");
}

}  // namespace
}  // namespace halftape
