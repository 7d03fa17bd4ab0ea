#pragma once

#include <cmath>
#include <cstdint>
#include <variant>

#include "backend/math/functors.h"

// Reductions that are more than a sum, in one pass. Each statistic says what the summary of `none` and of
// `one` element is, how two summaries merge, and what result the summary of them all gives.

namespace halftape::math {

template <class T>
struct Summary {
  T total = 0;
  T centre = 0;
  T count = 0;
};

/// The centre is the mean, and the total the squared deviations from it (Chan, Golub and LeVeque, 1979).
/// Elements are measured from the first, which is exact far from zero where a running mean is not.
struct Variance {
  double divisor = 1;
  /// For the gradient: the result is then the mean less the first element.
  bool gives_mean = false;

  template <class T>
  HT_HOST_DEVICE Summary<T> none() const {
    return {};
  }
  template <class T>
  HT_HOST_DEVICE Summary<T> one(T x, T first) const {
    return {0, x - first, 1};
  }
  template <class T>
  HT_HOST_DEVICE Summary<T> merge(Summary<T> a, Summary<T> b) const {
    const T count = a.count + b.count;
    const T gap = b.centre - a.centre;
    const T shift = gap * (b.count / (count > 0 ? count : 1));
    return {a.total + b.total + gap * (shift * a.count), a.centre + shift, count};
  }
  template <class T>
  HT_HOST_DEVICE T result(Summary<T> all) const {
    return gives_mean ? all.centre : all.total / static_cast<T>(divisor);
  }
};

/// The centre is the peak, and the total the sum of exp(x - peak).
struct LogSumExp {
  template <class T>
  HT_HOST_DEVICE Summary<T> none() const {
    return {0, -infinity<T>};
  }
  template <class T>
  HT_HOST_DEVICE Summary<T> one(T x, T /*first*/) const {
    return {1, x};
  }
  template <class T>
  HT_HOST_DEVICE Summary<T> merge(Summary<T> a, Summary<T> b) const {
    // Equal infinities have no difference.
    const T lower = exp(a.centre == b.centre ? T(0) : -std::abs(a.centre - b.centre));
    const bool rises = b.centre > a.centre;
    return {(rises ? b.total : a.total) + (rises ? a.total : b.total) * lower, rises ? b.centre : a.centre};
  }
  template <class T>
  HT_HOST_DEVICE T result(Summary<T> all) const {
    return all.centre + std::log(all.total);
  }
};

/// The total is the sum of |x|^p, or for an infinite order the extreme |x|. `Order` is a floating type, or an
/// integral constant for a loop that is to vectorise.
template <class Order>
struct Norm {
  Order order;

  template <class T>
  HT_HOST_DEVICE Summary<T> none() const {
    return {p<T>() == -infinity<T> ? infinity<T> : 0};
  }
  template <class T>
  HT_HOST_DEVICE Summary<T> one(T x, T /*first*/) const {
    if (p<T>() == 2) return {x * x};
    if (p<T>() == 0) return {x != 0 ? T(1) : T(0)};
    return {has_root<T>() ? power(std::abs(x), p<T>()) : std::abs(x)};
  }
  template <class T>
  HT_HOST_DEVICE Summary<T> merge(Summary<T> a, Summary<T> b) const {
    if (std::abs(p<T>()) != infinity<T>) return {a.total + b.total};
    return {p<T>() > 0 ? fn::Maximum::apply(a.total, b.total) : fn::Minimum::apply(a.total, b.total)};
  }
  template <class T>
  HT_HOST_DEVICE T result(Summary<T> all) const {
    if (p<T>() == 2) return std::sqrt(all.total);
    return has_root<T>() ? power(all.total, 1 / p<T>()) : all.total;
  }

 private:
  template <class T>
  HT_HOST_DEVICE T p() const {
    return static_cast<T>(order);
  }
  template <class T>
  HT_HOST_DEVICE bool has_root() const {
    return p<T>() != 0 && p<T>() != 1 && std::abs(p<T>()) != infinity<T>;
  }
};

using Statistic = std::variant<Variance, LogSumExp, Norm<double>>;

}  // namespace halftape::math
