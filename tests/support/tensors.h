#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <halftape/halftape.h>

#include <functional>
#include <limits>
#include <string>
#include <vector>

namespace halftape {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using Floats = std::vector<float>;

inline constexpr float inf = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
inline constexpr std::array real_types{DType::f32, DType::f16, DType::bf16};

/// A test that runs once for each back end, and skips CUDA, with the reason, where there is no device.
class OnDevice : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override;
  /// Fails if a kernel left a bad index unread.
  void TearDown() override;

  static Device device() { return GetParam(); }
  static TensorOptions on(DType dtype = DType::f32) { return {dtype, device()}; }
  static TensorOptions trainable(DType dtype = DType::f32) { return {dtype, device(), true}; }
  static Tensor data(const Floats& values, DType dtype = DType::f32);
  static Tensor parameter(const Floats& values, DType dtype = DType::f32);
  static Tensor indices(const std::vector<std::int64_t>& values);
  static std::size_t live_bytes() { return memory_stats(device()).live_bytes; }
};

std::string device_name(const ::testing::TestParamInfo<Device>& info);

#define HT_SUITE_ON(Suite, ...)     \
  class Suite : public OnDevice {}; \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(__VA_ARGS__), device_name)
#define HT_DEVICE_SUITE(Suite) HT_SUITE_ON(Suite, Device::cpu(), Device::cuda())
#define HT_CUDA_SUITE(Suite) HT_SUITE_ON(Suite, Device::cuda())

/// The message of the `Error` that `action` throws, or a note that it threw none.
std::string error_of(const std::function<void()>& action);
#define EXPECT_ERROR(statement, part) EXPECT_THAT(error_of([&] { statement; }), HasSubstr(part))

Floats values_of(const Tensor& tensor);
/// 0.5 sin(0.7 i + phase), in FP64 on the CPU.
Tensor wave(const Shape& shape, int phase);
/// Gives the i-th parameter the wave with phase i.
void set_waves(const nn::Module& module);
Tensors gradients_of(const Tensors& parameters);

/// A few roundings in `dtype`.
double tolerance_of(DType dtype);
/// Equal shapes, and no difference above `tolerance` times the largest expected magnitude.
::testing::AssertionResult close_to(const Tensor& actual, const Tensor& expected, double tolerance);
::testing::AssertionResult same_bits(const Tensors& actual, const Tensors& expected);
::testing::AssertionResult same_state(const StateDict& actual, const StateDict& expected);
/// A copy that later changes to the tensors leave alone.
StateDict snapshot_of(StateDict state);

}  // namespace halftape
