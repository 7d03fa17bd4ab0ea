#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>

#pragma GCC visibility push(default)
namespace halftape {

/// What rounding to FP16 would do, as shares of the values that are finite and not zero.
struct Fp16Shares {
  double flushed = 0;     ///< Become 0.
  double subnormal = 0;   ///< Are under 2^-14 but survive, with fewer bits.
  double overflowed = 0;  ///< Become infinite.
};

/// Counts values by their binary exponent.
class ExponentHistogram {
 public:
  /// Reads the values, which waits for the device. An undefined tensor adds nothing.
  void add(const Tensor& values);

  /// For each exponent e that occurs, how many magnitudes lie in [2^e, 2^(e+1)).
  std::map<int, std::int64_t> counts() const;
  std::int64_t zeros() const { return zeros_; }
  std::int64_t non_finite() const { return non_finite_; }
  /// After multiplying by `scale`, which is a power of two. The shares are exact.
  Fp16Shares in_fp16(double scale = 1) const;

 private:
  /// FP16's two ends each cut through one exponent.
  struct Bin {
    std::int64_t count = 0;
    std::int64_t exact_powers = 0;
    std::int64_t rounding_up = 0;
  };

  std::map<int, Bin> bins_;
  std::int64_t zeros_ = 0;
  std::int64_t non_finite_ = 0;
};

/// A bar for each exponent, and the shares without and with `scale`.
std::string to_string(const ExponentHistogram& histogram, double scale = 65536);
std::ostream& operator<<(std::ostream& out, const ExponentHistogram& histogram);

/// Of the gradient of every op's result but a view's, which is what half precision would have to hold. Give
/// it an unscaled loss from an FP32 or BF16 forward. It keeps the graph, and changes no `grad()`.
ExponentHistogram gradient_histogram(const Tensor& loss);

}  // namespace halftape
#pragma GCC visibility pop
