#pragma once

#include <halftape/dtype.h>
#include <halftape/random.h>
#include <halftape/shape.h>

#include <bit>
#include <cstdint>
#include <functional>
#include <string_view>
#include <type_traits>

namespace halftape {

constexpr std::uint64_t hash_combine(std::uint64_t hash, std::uint64_t value) {
  hash = ((hash + 1) * 0x9E3779B97F4A7C15 ^ value) * 0xBF58476D1CE4E5B9;
  return hash ^ (hash >> 29);
}

template <class T>
std::uint64_t hash_of(const T& value) {
  if constexpr (std::is_same_v<T, Shape>) {
    std::uint64_t hash = value.size();
    for (const std::int64_t size : value) hash = hash_combine(hash, size);
    return hash;
  } else if constexpr (std::is_same_v<T, Scalar>) {
    return hash_combine(hash_of(value.real()), value.integer());
  } else if constexpr (std::is_same_v<T, RandomState>) {
    return hash_combine(value.seed, value.position);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<std::uint64_t>(value);
  } else {
    return std::hash<T>()(value);
  }
}

template <class... Values>
std::uint64_t hash_all(const Values&... values) {
  std::uint64_t hash = 0;
  ((hash = hash_combine(hash, hash_of(values))), ...);
  return hash;
}

}  // namespace halftape
