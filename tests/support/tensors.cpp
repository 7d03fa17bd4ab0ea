#include "support/tensors.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace halftape {

void OnDevice::SetUp() {
  if (device().is_cuda() && cuda_device_count() == 0)
    GTEST_SKIP() << "no CUDA device: " << cuda_unavailable_reason();
  manual_seed(1);
}

void OnDevice::TearDown() {
  if (!IsSkipped()) synchronize(device());
}

Tensor OnDevice::data(const Floats& values, DType dtype) {
  return from_vector(values, {std::ssize(values)}, on(dtype));
}
Tensor OnDevice::parameter(const Floats& values, DType dtype) {
  return data(values, dtype).set_requires_grad();
}

Tensor OnDevice::indices(const std::vector<std::int64_t>& values) {
  return from_vector(values, {std::ssize(values)}, on(DType::i64));
}

std::string device_name(const ::testing::TestParamInfo<Device>& info) {
  return info.param.is_cpu() ? "cpu" : "cuda";
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

Floats values_of(const Tensor& tensor) { return tensor.to_vector<float>(); }

Tensor wave(const Shape& shape, int phase) {
  std::vector<double> values(shape.numel());
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = 0.5 * std::sin(0.7 * static_cast<double>(i) + phase);
  return from_vector(values, shape);
}

void set_waves(const nn::Module& module) {
  int phase = 0;
  for (const Tensor& parameter : module.parameters())
    parameter.detach().copy_(wave(parameter.shape(), phase++));
}

Tensors gradients_of(const Tensors& parameters) {
  Tensors gradients;
  for (const Tensor& parameter : parameters) gradients.push_back(parameter.grad());
  return gradients;
}

double tolerance_of(DType dtype) {
  constexpr double roundings = 4;
  if (is_half(dtype)) return roundings * (dtype == DType::f16 ? 0x1p-11 : 0x1p-8);
  return dtype == DType::f32 ? 1e-5 : 1e-7;  // The reference file has eight digits.
}

::testing::AssertionResult close_to(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure()
           << "expected shape " << expected.shape() << ", got " << actual.shape();
  }
  const auto got = actual.to_vector<double>();
  const auto wanted = expected.to_vector<double>();
  double largest = 0;
  for (const double value : wanted) largest = std::max(largest, std::isinf(value) ? 0 : std::abs(value));
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || std::abs(got[i] - wanted[i]) <= tolerance * largest) continue;
    return ::testing::AssertionFailure() << "element " << i << " of " << actual << " is " << got[i]
                                         << ", expected " << wanted[i] << " within " << tolerance * largest;
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult same_bits(const Tensors& actual, const Tensors& expected) {
  const auto bits = [](double value) { return std::bit_cast<std::uint64_t>(value); };
  const auto same = [&](const Tensor& a, const Tensor& b) {
    if (!a.defined() || !b.defined()) return a.defined() == b.defined();
    return a.dtype() == b.dtype() && a.shape() == b.shape() &&
           std::ranges::equal(a.to_vector<double>(), b.to_vector<double>(), {}, bits, bits);
  };
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "the lists differ in length";
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (same(actual[i], expected[i])) continue;
    return ::testing::AssertionFailure()
           << "tensor " << i << " is " << actual[i] << ", expected " << expected[i];
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult same_state(const StateDict& actual, const StateDict& expected) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "the numbers of keys differ";
  for (const auto& [name, tensor] : expected) {
    if (!actual.contains(name) || !same_bits({actual.at(name)}, {tensor}))
      return ::testing::AssertionFailure() << name << " is missing or differs";
  }
  return ::testing::AssertionSuccess();
}

StateDict snapshot_of(StateDict state) {
  for (auto& [name, tensor] : state) tensor = tensor.clone();
  return state;
}

}  // namespace halftape
