#include <dlpack/dlpack.h>

#include "support/resources.h"
#include "support/tensors.h"

// dlpack_peers.py trades tensors with PyTorch and NumPy, which also covers what DLPack added after 0.6.

namespace halftape {
namespace {

/// What another library would hand over: [[1, 3], [2, 4]], by columns, after one unused element.
struct Offer {
  Offer() = default;
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;

  std::array<float, 5> values{0, 1, 2, 3, 4};
  std::array<std::int64_t, 2> shape{2, 2};
  std::array<std::int64_t, 2> strides{1, 2};
  int released = 0;
  DLManagedTensor managed{
      {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides.data(), sizeof(float)},
      &released,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
};

HT_DEVICE_SUITE(DLPackOut);

TEST_P(DLPackOut, DescribesAViewAndKeepsItsMemory) {
  const std::size_t before = live_bytes();
  DLManagedTensor* managed = nullptr;
  {
    const Tensor whole = reshape(parameter({0, 1, 2, 3, 4, 5}), {2, 3});
    managed = to_dlpack(transpose(slice(whole, 1, 1, 3), 0, 1));
    EXPECT_EQ(managed->dl_tensor.data, static_cast<float*>(whole.data_ptr()) + 1);
  }
  const DLTensor& out = managed->dl_tensor;
  EXPECT_EQ(out.device.device_type, device().is_cpu() ? kDLCPU : kDLCUDA);
  EXPECT_EQ(out.device.device_id, 0);
  EXPECT_EQ(out.byte_offset, 0U);
  EXPECT_THAT(std::vector(out.shape, out.shape + out.ndim), ElementsAre(2, 2));
  EXPECT_THAT(std::vector(out.strides, out.strides + out.ndim), ElementsAre(1, 3));
  EXPECT_EQ(live_bytes(), before + 6 * sizeof(float));
  EXPECT_THAT(values_of(from_dlpack(managed)), ElementsAre(1, 4, 2, 5));
  EXPECT_EQ(live_bytes(), before);
}

TEST_P(DLPackOut, NamesEachTypeAsTheHeaderDoes) {
  for (const auto& [dtype, code, bits] : {std::tuple{DType::u8, kDLUInt, 8},
                                          {DType::i32, kDLInt, 32},
                                          {DType::i64, kDLInt, 64},
                                          {DType::f16, kDLFloat, 16},
                                          {DType::bf16, kDLBfloat, 16},
                                          {DType::f32, kDLFloat, 32}}) {
    DLManagedTensor* managed = to_dlpack(ones({}, on(dtype)));
    const DLDataType type = managed->dl_tensor.dtype;
    EXPECT_THAT((std::array<int, 3>{type.code, type.bits, type.lanes}), ElementsAre(code, bits, 1));
    EXPECT_EQ(from_dlpack(managed).dtype(), dtype);
  }
  EXPECT_EQ(from_dlpack(to_dlpack(zeros({0, 3}, on()))).shape(), (Shape{0, 3}));
}

TEST_P(DLPackOut, OrdersTheConsumersStream) {
  const ScriptedMemory memory(device(), true);
  const Stream consumer = Stream::create(device());
  DLManagedTensor* managed = to_dlpack(full({64}, 3.0, on()) + 1, consumer);
  const Tensor copy = on_stream(consumer, [&] { return from_dlpack(managed) * 2; })();
  const Tensors overwriting{zeros({64}, on()), zeros({64}, on())};
  synchronize(device());
  consumer.synchronize();
  EXPECT_THAT(values_of(copy), Each(8));
}

TEST(DLPackIn, SharesMemoryAndReleasesItOnce) {
  Offer offer;
  {
    const Tensor row = slice(from_dlpack(&offer.managed), 0, 1, 2);
    EXPECT_THAT(values_of(row), ElementsAre(2, 4));
    row.mul_(10);
    EXPECT_EQ(offer.released, 0);
  }
  EXPECT_THAT(offer.values, ElementsAre(0, 1, 20, 3, 40));
  EXPECT_EQ(offer.released, 1);
}

TEST(DLPackIn, TakesWhatTheFormatLeavesOptional) {
  Offer offer;
  offer.shape[0] = 1;
  offer.strides[0] = -7;
  EXPECT_THAT(values_of(from_dlpack(&offer.managed)), ElementsAre(1, 3));
  offer.managed.deleter = nullptr;
  offer.managed.dl_tensor.strides = nullptr;
  offer.managed.dl_tensor.device.device_type = kDLCUDAHost;
  EXPECT_THAT(values_of(from_dlpack(&offer.managed)), ElementsAre(1, 2));
}

TEST(DLPackIn, LeavesWhatItRefusesToTheCaller) {
  const auto refusal = [](const std::function<void(DLTensor&)>& spoil) {
    Offer offer;
    spoil(offer.managed.dl_tensor);
    std::string message = error_of([&] { from_dlpack(&offer.managed); });
    EXPECT_EQ(offer.released, 0) << message;
    return message;
  };
  EXPECT_THAT(refusal([](DLTensor& t) { t.dtype = {kDLComplex, 64, 1}; }), HasSubstr("code 5 with 64 bits"));
  EXPECT_THAT(refusal([](DLTensor& t) { t.dtype.lanes = 4; }), HasSubstr("4 lanes"));
  EXPECT_THAT(refusal([](DLTensor& t) { t.device.device_type = kDLROCM; }), HasSubstr("device type 10"));
  EXPECT_THAT(refusal([](DLTensor& t) { t.device = {kDLCUDA, 15}; }), HasSubstr("cuda:15 is not available"));
  EXPECT_THAT(refusal([](DLTensor& t) { t.device = {kDLCUDA, 0}, t.dtype.bits = 64; }), HasSubstr("f64"));
  EXPECT_THAT(refusal([](DLTensor& t) { t.ndim = 9; }), HasSubstr("0 to 8 dimensions, got 9"));
  EXPECT_THAT(refusal([](DLTensor& t) { t.shape = nullptr; }), HasSubstr("2 sizes, got a null pointer"));
  EXPECT_THAT(refusal([](DLTensor& t) { t.shape[0] = -2; }), HasSubstr("negative"));
  EXPECT_THAT(refusal([](DLTensor& t) { t.strides[1] = -2; }), HasSubstr("strides of 0 or more"));
  EXPECT_THAT(refusal([](DLTensor& t) { t.data = nullptr; }), HasSubstr("null pointer"));
  EXPECT_THAT(refusal([](DLTensor& t) { t.byte_offset = 1; }), HasSubstr("not aligned"));
  EXPECT_ERROR(from_dlpack<DLManagedTensor>(nullptr), "null pointer");
}

}  // namespace
}  // namespace halftape
