#pragma once

#include <cstddef>
#include <utility>

#include "core/check.h"

// A template comes with a download, so it must not be able to hang the process or fill its memory or stack.

namespace halftape::jinja {

inline constexpr std::size_t max_template_bytes = std::size_t{1} << 20;
/// For blocks and brackets in a template, and for lists and dicts in a value.
inline constexpr int max_nesting = 64;
/// For the syntax tree, in which each link of a chain such as `a + b + c` is a level, as is each macro call.
inline constexpr int max_levels = 400;

/// Limits what this thread does until the end of the scope. The limits grow with the input, so that a long
/// chat fits while a runaway template is stopped early.
class Budget {
 public:
  explicit Budget(std::size_t input_bytes)
      : most_steps_(1'000'000 + 16 * input_bytes),
        most_bytes_((std::size_t{4} << 20) + 16 * input_bytes),
        outer_(std::exchange(current(), this)) {}
  ~Budget() { current() = outer_; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void spend(std::size_t steps) {
    Budget* budget = current();
    if (budget != nullptr && (budget->steps_ += steps) > budget->most_steps_)
      fail("the template takes more than ", budget->most_steps_, " steps");
  }

  /// For reading or copying that many bytes.
  static void spend_on(std::size_t bytes) { spend(1 + bytes / 32); }

  static void allow_size(std::size_t bytes) {
    const Budget* budget = current();
    if (budget != nullptr && bytes > budget->most_bytes_)
      fail("the template makes a value of more than ", budget->most_bytes_, " bytes");
  }

 private:
  static Budget*& current() {
    thread_local Budget* budget = nullptr;
    return budget;
  }

  std::size_t steps_ = 0;
  std::size_t most_steps_;
  std::size_t most_bytes_;
  Budget* outer_;
};

/// Counts one level of recursion until the end of the scope.
class Descent {
 public:
  Descent(int& depth, int most) : depth_(depth) {
    check(++depth_ <= most, "the template nests more than ", most, " deep");
  }
  ~Descent() { --depth_; }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;

 private:
  int& depth_;
};

}  // namespace halftape::jinja
