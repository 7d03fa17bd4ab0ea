#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)
namespace halftape {

/// `f64` exists on the CPU only, for gradient checks.
enum class DType : std::uint8_t { boolean, u8, i32, i64, f16, bf16, f32, f64 };

/// The raw bits of an `f16` and of a `bf16`, for moving them in and out of tensors unconverted.
struct Half {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

constexpr bool is_floating(DType dtype) { return dtype >= DType::f16; }
constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

constexpr std::size_t size_of(DType dtype) {
  if (dtype == DType::i64 || dtype == DType::f64) return 8;
  if (dtype == DType::i32 || dtype == DType::f32) return 4;
  return is_half(dtype) ? 2 : 1;
}

/// The type in which two tensors combine, by PyTorch's table.
constexpr DType promote_types(DType a, DType b) {
  if (is_half(a) && is_half(b) && a != b) return DType::f32;
  return a < b ? b : a;
}

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::same_as<T, bool>)
    return DType::boolean;
  else if constexpr (std::same_as<T, std::uint8_t>)
    return DType::u8;
  else if constexpr (std::same_as<T, std::int32_t>)
    return DType::i32;
  else if constexpr (std::signed_integral<T> && sizeof(T) == 8)
    return DType::i64;
  else if constexpr (std::same_as<T, Half>)
    return DType::f16;
  else if constexpr (std::same_as<T, BFloat16>)
    return DType::bf16;
  else if constexpr (std::same_as<T, float>)
    return DType::f32;
  else {
    static_assert(std::same_as<T, double>, "no DType holds this C++ type");
    return DType::f64;
  }
}

std::string_view to_string(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

/// A plain number beside tensors. Like a Python number in PyTorch, it never widens a tensor of its own kind.
class Scalar {
 public:
  constexpr Scalar() = default;
  constexpr Scalar(bool value) : real_(value ? 1 : 0), integer_(value ? 1 : 0), dtype_(DType::boolean) {}
  template <std::integral T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)), integer_(static_cast<std::int64_t>(value)) {}
  template <std::floating_point T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)), dtype_(DType::f32) {}

  /// `boolean`, `i64` or `f32`: the type of a tensor made from this number alone.
  constexpr DType dtype() const { return dtype_; }
  constexpr double real() const { return real_; }
  /// Exact for whole numbers; 0 for a floating one.
  constexpr std::int64_t integer() const { return integer_; }

 private:
  double real_ = 0;
  std::int64_t integer_ = 0;
  DType dtype_ = DType::i64;
};

}  // namespace halftape
#pragma GCC visibility pop
