#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

namespace halftape::programs {

/// The standard fixes its engines' output but not its distributions', so these use the engine alone.
/// Roll once in an expression, or inside braces, where the order of evaluation is fixed too.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  int between(std::int64_t low, std::int64_t high) {
    return static_cast<int>(low + static_cast<std::int64_t>(engine_() % (high - low + 1)));
  }
  bool one_in(int count) { return between(1, count) == 1; }
  /// Of either sign, with a magnitude from 1/2 to 1.
  double nudge() {
    const double uniform = static_cast<double>(engine_() >> 11) * 0x1p-53;
    return uniform < 0.5 ? uniform - 1 : uniform;
  }

  template <class T>
  T among(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace halftape::programs
