#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

/// Memory that the pool has never seen, holding `values`. It counts its release in `released`.
Tensor host_buffer(const Floats& values, Device device, int* released = nullptr) {
  const std::shared_ptr<MemoryResource> resource = memory_resource(device);
  const std::size_t bytes = values.size() * sizeof(float);
  const auto release = [=](void* data) {
    resource->deallocate(data, bytes, Stream(device));
    if (released != nullptr) ++*released;
  };
  const Shape shape{std::ssize(values)};
  return from_blob(resource->allocate(bytes, Stream(device)), shape, {.device = device, .deleter = release})
      .copy_(from_vector(values, shape));
}

HT_DEVICE_SUITE(HostMemory);

TEST_P(HostMemory, IsUpdatedWhereItLiesByTheScalerAndOptimiser) {
  const std::size_t before = live_bytes();
  const Tensor arena = host_buffer({-1, 1, 2, 3, 8, 16, -24, -1}, device());
  EXPECT_EQ(live_bytes(), before);
  auto* first = static_cast<float*>(arena.data_ptr());  // Neither part is aligned for a vector load.
  const Tensor weight = from_blob(first + 1, {3}, {.device = device()}).set_requires_grad();
  const Tensor gradient = from_blob(first + 4, {3}, {.device = device()});
  weight.set_grad(gradient);
  optim::SGD optimizer({weight}, {.lr = 0.5});
  LossScaler scaler({.init_scale = 8});

  EXPECT_FALSE(scaler.step(optimizer).skipped.item<bool>());
  scaler.update();
  EXPECT_THAT(values_of(arena), ElementsAre(-1, 0.5, 1, 4.5, 8, 16, -24, -1));

  slice(arena, 0, 6, 7).fill_(inf);  // The optimiser is not told.
  EXPECT_TRUE(scaler.step(optimizer).skipped.item<bool>());
  scaler.update();
  EXPECT_THAT(values_of(weight), ElementsAre(0.5, 1, 4.5));
  EXPECT_EQ(scaler.get_scale(), 4);
}

TEST_P(HostMemory, ACastIntoPaddedRowsLeavesThePaddingAlone) {
  const Tensor rows = full({2, 3}, 9.0, on(DType::f16));
  from_blob(rows.data_ptr(), {2, 2}, {.dtype = DType::f16, .device = device(), .strides = Strides{3, 1}})
      .copy_(reshape(host_buffer({1, 2049, -0.5, 1e6}, device()), {2, 2}));
  EXPECT_THAT(values_of(rows), ElementsAre(1, 2048, 9, -0.5, inf, 9));
}

TEST_P(HostMemory, LivesUntilBackwardHasReadIt) {
  int released = 0;
  const Tensor weight = parameter({1, 1});
  const Tensor loss = sum(weight * host_buffer({3, 4}, device(), &released));
  EXPECT_EQ(released, 0);
  loss.backward();
  EXPECT_EQ(released, 1);
  EXPECT_THAT(values_of(weight.grad()), ElementsAre(3, 4));
}

TEST_P(HostMemory, IsNeverScratchSpaceForBackward) {
  const Tensor seed = host_buffer({1, 2}, device());
  const Tensor x = parameter({5, 6});
  for (int pass = 0; pass < 2; ++pass)
    (x * 3 + x).backward(from_blob(seed.data_ptr(), {2}, {.device = device()}));
  EXPECT_THAT(values_of(x.grad()), ElementsAre(8, 16));
  EXPECT_THAT(values_of(seed), ElementsAre(1, 2));
}

TEST(HostBlob, StaysTheHostsWhenItIsRefused) {
  std::array<float, 4> values{};
  int released = 0;
  const auto wrap = [&](void* data, const Strides& strides) {
    from_blob(data, {2}, {.strides = strides, .deleter = [&](void*) { ++released; }});
  };
  EXPECT_ERROR(wrap(nullptr, {1}), "null pointer");
  EXPECT_ERROR(wrap(reinterpret_cast<char*>(values.data()) + 1, {1}), "not aligned for f32");
  EXPECT_ERROR(wrap(values.data() + 1, {-1}), "a stride of 0 or more");
  EXPECT_ERROR(wrap(values.data(), {1, 1}), "for each dimension");
  EXPECT_EQ(released, 0);
}

TEST(AsyncResource, NeedsACudaDeviceThatIsHere) {
  EXPECT_ERROR(make_cuda_async_resource(Device::cpu()), "expected a CUDA device, got cpu");
  EXPECT_ERROR(make_cuda_async_resource(Device::cuda(15)), "cuda:15 is not available");
}

}  // namespace
}  // namespace halftape
