#include <halftape/histogram.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "core/shape.h"
#include "core/text.h"

namespace halftape {
namespace {

/// 2^-25 is halfway to FP16's smallest number, and rounds to even: to 0.
constexpr int halfway_exponent = -25;
constexpr int first_normal_exponent = -14;
constexpr int last_exponent = 15;
/// From this mantissa on, FP16 rounds up to the next power of two.
constexpr double rounds_up_from = 65520.0 / 32768;

int exponent_of_scale(double scale) {
  check(scale > 0 && std::isfinite(scale) && std::exp2(std::ilogb(scale)) == scale,
        "ExponentHistogram: expected a scale that is a power of two, got ", scale);
  return std::ilogb(scale);
}

std::string_view fate_in_fp16(int exponent) {
  if (exponent < halfway_exponent) return "zero";
  return exponent < first_normal_exponent ? "subnormal" : exponent <= last_exponent ? "" : "infinite";
}

std::string percent(double share) { return decimals(100 * share, 1) + '%'; }

std::string describe_shares(const ExponentHistogram& histogram, double scale) {
  const Fp16Shares shares = histogram.in_fp16(scale);
  return concat("FP16 at scale 2^", exponent_of_scale(scale), ": ", percent(shares.flushed),
                " flushed to zero, ", percent(shares.subnormal), " subnormal, ", percent(shares.overflowed),
                " infinite");
}

}  // namespace

void ExponentHistogram::add(const Tensor& values) {
  if (!values.defined()) return;
  for (const double value : values.to_vector<double>()) {
    if (value == 0 || !std::isfinite(value)) {
      ++(value == 0 ? zeros_ : non_finite_);
      continue;
    }
    const int exponent = std::ilogb(value);
    const double mantissa = std::scalbn(std::abs(value), -exponent);
    Bin& bin = bins_[exponent];
    ++bin.count;
    bin.exact_powers += mantissa == 1 ? 1 : 0;
    bin.rounding_up += mantissa >= rounds_up_from ? 1 : 0;
  }
}

std::map<int, std::int64_t> ExponentHistogram::counts() const {
  std::map<int, std::int64_t> counts;
  for (const auto& [exponent, bin] : bins_) counts[exponent] = bin.count;
  return counts;
}

Fp16Shares ExponentHistogram::in_fp16(double scale) const {
  const int shift = exponent_of_scale(scale);
  std::int64_t all = 0;
  std::int64_t flushed = 0;
  std::int64_t small = 0;
  std::int64_t overflowed = 0;
  for (const auto& [unscaled, bin] : bins_) {
    const int exponent = unscaled + shift;
    all += bin.count;
    if (exponent <= halfway_exponent) flushed += exponent < halfway_exponent ? bin.count : bin.exact_powers;
    if (exponent < first_normal_exponent) small += bin.count;
    if (exponent >= last_exponent) overflowed += exponent > last_exponent ? bin.count : bin.rounding_up;
  }
  const auto share = [&](std::int64_t part) {
    return all > 0 ? static_cast<double>(part) / static_cast<double>(all) : 0;
  };
  return {share(flushed), share(small - flushed), share(overflowed)};
}

std::string to_string(const ExponentHistogram& histogram, double scale) {
  constexpr int longest_bar = 40;
  const int shift = exponent_of_scale(scale);
  const std::map<int, std::int64_t> counts = histogram.counts();
  std::int64_t most = 1;
  for (const auto& entry : counts) most = std::max(most, entry.second);

  std::string text = "exponent       count  unscaled   scaled\n";
  for (const auto& [exponent, count] : counts) {
    text += concat(std::setw(8), exponent, std::setw(12), count, "  ", std::left, std::setw(11),
                   fate_in_fp16(exponent), std::setw(11), fate_in_fp16(exponent + shift),
                   std::string(ceil_div(count * longest_bar, most), '#'), '\n');
  }
  return concat(text, "Besides these: ", histogram.zeros(), " zeros, ", histogram.non_finite(),
                " not finite\n", describe_shares(histogram, 1), '\n', describe_shares(histogram, scale));
}

std::ostream& operator<<(std::ostream& out, const ExponentHistogram& histogram) {
  return out << to_string(histogram);
}

}  // namespace halftape
