#include <bit>
#include <cmath>
#include <numeric>

#include "support/tensors.h"

namespace halftape {
namespace {

/// A 16-bit binary format, read by the definition in IEEE 754.
struct Format {
  DType dtype;
  int fraction_bits;
  int bias;

  int infinity_bits() const { return 0x7FFF >> fraction_bits << fraction_bits; }

  /// Reads infinity as the next power of two, which is what values round towards.
  double magnitude(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    return std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                      std::max(exponent, 1) - bias - fraction_bits);
  }

  float value(int bits) const {
    const int rest = bits & 0x7FFF;
    const float size = rest > infinity_bits()    ? not_a_number
                       : rest == infinity_bits() ? inf
                                                 : static_cast<float>(magnitude(rest));
    return bits >= 0x8000 ? -size : size;
  }

  /// By search, with ties to the even pattern.
  float nearest(float x) const {
    if (std::isnan(x)) return x;
    int low = 0;
    for (int bit = 0x4000; bit > 0; bit /= 2) {
      if (low + bit < infinity_bits() && magnitude(low + bit) <= std::abs(x)) low += bit;
    }
    const double middle = (magnitude(low) + magnitude(low + 1)) / 2;
    const bool up = std::abs(x) > middle || (std::abs(x) == middle && low % 2 == 1);
    return std::copysign(value(low + (up ? 1 : 0)), x);
  }
};

constexpr std::array formats{Format{DType::f16, 10, 15}, Format{DType::bf16, 7, 127}};

Tensor every_pattern(DType dtype, Device device) {
  std::vector<std::uint16_t> bits(65536);
  std::iota(bits.begin(), bits.end(), 0);
  return from_blob(bits.data(), {65536}, {.dtype = dtype}).clone().to(device);
}

/// Reads the raw result, so that no cast under test takes part.
Floats decode(const Tensor& tensor) {
  if (tensor.dtype() == DType::f32) return values_of(tensor);
  const Format& format = formats[tensor.dtype() == DType::f16 ? 0 : 1];
  const Tensor host = tensor.to(Device::cpu());
  Floats values;
  for (std::int64_t i = 0; i < host.numel(); ++i)
    values.push_back(format.value(static_cast<std::uint16_t*>(host.data_ptr())[i]));
  return values;
}

/// Through the vector path, the unaligned one and the strided one.
void expect_cast(const Tensor& source, DType dtype, const Floats& expected) {
  const Tensor column = unsqueeze(source, 1);
  const Tensor shifted = slice(cat({slice(source, 0, 0, 1), source}), 0, 1, source.numel() + 1);
  for (const Tensor& input : {source, shifted, slice(cat({column, column}, 1), 1, 0, 1)}) {
    const Floats actual = decode(input.to(dtype));
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const bool same = std::isnan(expected[i])
                            ? std::isnan(actual[i])
                            : std::bit_cast<int>(actual[i]) == std::bit_cast<int>(expected[i]);
      ASSERT_TRUE(same) << source.dtype() << " to " << dtype << ": element " << i << " is " << actual[i]
                        << ", not " << expected[i];
    }
  }
}

HT_DEVICE_SUITE(Casts);

TEST_P(Casts, EveryHalfPatternToEveryOtherType) {
  for (const int from : {0, 1}) {
    Floats widened;
    Floats crossed;
    for (int bits = 0; bits < 65536; ++bits) {
      widened.push_back(formats[from].value(bits));
      crossed.push_back(formats[1 - from].nearest(widened.back()));
    }
    const Tensor patterns = every_pattern(formats[from].dtype, device());
    expect_cast(patterns, DType::f32, widened);
    expect_cast(patterns, formats[1 - from].dtype, crossed);
    expect_cast(data(widened), formats[from].dtype, widened);
  }
}

TEST_P(Casts, EveryTieAndItsNeighbours) {
  for (const Format& format : formats) {
    Floats inputs{std::numeric_limits<float>::max(), std::numeric_limits<float>::denorm_min(), inf};
    for (int bits = 0; bits < format.infinity_bits(); ++bits) {
      const auto tie = static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
      inputs.insert(inputs.end(), {tie, -tie, std::nextafter(tie, 0.0f), std::nextafter(tie, inf)});
    }
    Floats expected;
    for (const float input : inputs) expected.push_back(format.nearest(input));
    expect_cast(data(inputs), format.dtype, expected);
  }
}

TEST_P(Casts, EdgesOfBothFormats) {
  expect_cast(data({65519, 65520, 0x1p-24f, 0x1p-25f, 2049, 2051}), DType::f16,
              {65504, inf, 0x1p-24f, 0, 2048, 2052});
  const auto low_payload = std::bit_cast<float>(0x7F800001);
  expect_cast(data({1 + 0x1p-8f, 1 + 3 * 0x1p-8f, low_payload}), DType::bf16, {1, 1.015625f, not_a_number});
}

TEST_P(Casts, IntegersAndBooleans) {
  const std::int64_t large = (std::int64_t{1} << 53) + 1;
  EXPECT_THAT((indices({large, -3}) + 2).to_vector<std::int64_t>(), ElementsAre(large + 2, -1));
  EXPECT_THAT(data({2.9f, -2.9f}).to(DType::i32).to_vector<int>(), ElementsAre(2, -2));
  EXPECT_THAT(data({0, 0.1f, not_a_number}).to(DType::boolean).to_vector<bool>(),
              ElementsAre(false, true, true));
  EXPECT_THAT(indices({257, -1}).to(DType::u8).to_vector<int>(), ElementsAre(1, 255));
  EXPECT_THAT(values_of(indices({3, -70000}).to(DType::f16)), ElementsAre(3, -inf));
  EXPECT_EQ(full({}, 16777217.0, on(DType::i64)).item<std::int64_t>(), 16777217);
}

TEST_P(Casts, IntegersWrapOnOverflow) {
  constexpr std::int64_t highest = std::numeric_limits<std::int64_t>::max();
  constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
  EXPECT_EQ(pow(indices({3}), 39).item<std::int64_t>(), 4052555153018976267);
  EXPECT_EQ((indices({highest}) + 1).item<std::int64_t>(), lowest);
  EXPECT_EQ((indices({lowest}) - 1).item<std::int64_t>(), highest);
  EXPECT_EQ((indices({highest}) * 2).item<std::int64_t>(), -2);
  EXPECT_EQ(abs(indices({lowest})).item<std::int64_t>(), lowest);
  EXPECT_EQ(sum(indices({highest, 1})).item<std::int64_t>(), lowest);
}

}  // namespace
}  // namespace halftape
