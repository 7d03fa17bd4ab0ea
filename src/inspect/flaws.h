#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "array/array.h"

namespace halftape {

/// The elements of an array that are not finite. Finding them waits for the device.
class Flaws {
 public:
  /// An undefined array has none, and neither has any in a dry run.
  explicit Flaws(const Array& array);

  bool any() const { return !nans_.empty() || !infinities_.empty(); }
  bool has_nan() const { return !nans_.empty(); }
  /// Forgets the infinities that `input` has in the same places; or all, if it has one and its places do not
  /// line up with these.
  void excuse_infinities_of(const Array& input);
  /// Such as "NaN in 1 of the 6 elements of its result (f32 [2, 3], first at [0, 1])".
  std::string in(const std::string& what) const;

 private:
  Array layout_;
  /// Row-major positions, ascending.
  std::vector<std::int64_t> nans_;
  std::vector<std::int64_t> infinities_;
};

}  // namespace halftape
