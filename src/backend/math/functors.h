#pragma once

#include <cmath>
#include <type_traits>
#include <variant>

#include "backend/math/scalar.h"

// Elementwise maths, written once. `T` is the type of the arithmetic, never a half type: the back ends
// convert as they load and round once as they store. In gradients, `x` is the op's input and `y` its output.

namespace halftape::fn {

template <int Arity>
struct Reals {
  static constexpr int arity = Arity;
  static constexpr bool takes_integers = false;
};

template <int Arity>
struct AnyNumbers : Reals<Arity> {
  static constexpr bool takes_integers = true;
};

/// Integers wrap on overflow, which C++ defines only for unsigned ones.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

/// With a change of type between load and store, this is every cast.
struct Identity : AnyNumbers<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return x;
  }
};

struct Add : AnyNumbers<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return Wrapping<T>(a) + b;
  }
};

struct Sub : AnyNumbers<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return Wrapping<T>(a) - b;
  }
};

struct Mul : AnyNumbers<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return Wrapping<T>(a) * b;
  }
};

struct Div : Reals<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return a / b;
  }
};

struct DivGradDivisor : Reals<3> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T a, T b) {
    return -grad * (a / b / b);
  }
};

struct Pow : AnyNumbers<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T base, T exponent) {
    if constexpr (std::is_floating_point_v<T>) {
      return exponent == 2 ? base * base : std::pow(base, exponent);
    } else {
      if (exponent < 0 && base != 1 && base != -1) return 0;
      Wrapping<T> result = 1;
      for (Wrapping<T> power = base; exponent != 0; exponent /= 2, power *= power)
        result *= exponent % 2 != 0 ? power : 1;
      return result;
    }
  }
};

struct PowGradBase : Reals<3> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T base, T exponent) {
    return exponent == 0 ? T(0) : grad * exponent * std::pow(base, exponent - 1);
  }
};

struct PowGradExponent : Reals<3> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T base, T exponent) {
    return base == 0 && exponent >= 0 ? T(0) : grad * std::pow(base, exponent) * std::log(base);
  }
};

struct Maximum : AnyNumbers<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return a > b || math::is_nan(a) ? a : b;
  }
};

struct Minimum : AnyNumbers<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return a < b || math::is_nan(a) ? a : b;
  }
};

struct GradIfGreater : Reals<3> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T a, T b) {
    return a == b ? grad / 2 : a < b ? T(0) : grad;
  }
};

struct GradIfLess : Reals<3> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T a, T b) {
    return GradIfGreater::apply(grad, b, a);
  }
};

struct Where : AnyNumbers<3> {
  template <class T>
  HT_HOST_DEVICE static T apply(T condition, T a, T b) {
    return condition != 0 ? a : b;
  }
};

struct Equal : AnyNumbers<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return a == b ? 1 : 0;
  }
};

struct NotEqual : AnyNumbers<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return a != b ? 1 : 0;
  }
};

struct Less : AnyNumbers<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return a < b ? 1 : 0;
  }
};

struct LessEqual : AnyNumbers<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return a <= b ? 1 : 0;
  }
};

struct Abs : AnyNumbers<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    if constexpr (std::is_floating_point_v<T>)
      return std::abs(x);
    else
      return x < 0 ? Sub::apply(T(0), x) : x;
  }
};

struct AbsGrad : Reals<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x) {
    return x > 0 ? grad : x < 0 ? -grad : T(0);
  }
};

struct Sign : AnyNumbers<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return x > 0 ? T(1) : x < 0 ? T(-1) : T(0);
  }
};

struct Lerp : Reals<3> {
  template <class T>
  HT_HOST_DEVICE static T apply(T from, T to, T share) {
    return from + share * (to - from);
  }
};

struct Exp : Reals<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return math::exp(x);
  }
};

struct Log : Reals<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return std::log(x);
  }
};

struct Sqrt : Reals<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return std::sqrt(x);
  }
};

struct SqrtGrad : Reals<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T y) {
    return grad / (2 * y);
  }
};

struct Tanh : Reals<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return math::tanh(x);
  }
};

struct TanhGrad : Reals<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T y) {
    return grad * (1 - y * y);
  }
};

struct Sigmoid : Reals<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return math::sigmoid(x);
  }
};

struct SigmoidGrad : Reals<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T y) {
    return grad * y * (1 - y);
  }
};

struct Relu : AnyNumbers<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return x < 0 ? T(0) : x;
  }
};

struct ReluGrad : Reals<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T y) {
    return y <= 0 ? T(0) : grad;
  }
};

struct Silu : Reals<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return x * math::sigmoid(x);
  }
};

struct SiluGrad : Reals<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x) {
    const T gate = math::sigmoid(x);
    return grad * gate * (1 + x * (1 - gate));
  }
};

/// With a gradient in the place of `up`, this is also the gradient of `up`.
struct Swiglu : Reals<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T gate, T up) {
    return Silu::apply(gate) * up;
  }
};

struct SwigluGradGate : Reals<3> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T gate, T up) {
    return SiluGrad::apply(grad * up, gate);
  }
};

struct Gelu : Reals<1> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return x * math::normal_cdf(x);
  }
};

struct GeluGrad : Reals<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x) {
    return grad * (math::normal_cdf(x) + x * math::normal_pdf(x));
  }
};

/// (1 + tanh(u)) / 2 is sigmoid(2u), which costs less and does not cancel for negative x.
struct GeluTanh : Reals<1> {
  static constexpr double linear = 1.5957691216057308;  // 2 sqrt(2 / pi)
  static constexpr double cubic = 0.044715 * linear;

  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return x * math::sigmoid(x * (T(linear) + T(cubic) * x * x));
  }
};

struct GeluTanhGrad : Reals<2> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x) {
    constexpr T linear = GeluTanh::linear;
    constexpr T cubic = GeluTanh::cubic;
    const T gate = math::sigmoid(x * (linear + cubic * x * x));
    return grad * (gate + x * gate * (1 - gate) * (linear + 3 * cubic * x * x));
  }
};

/// Both back ends build a loop for each functor listed here.
using Functor =
    std::variant<Identity, Add, Sub, Mul, Div, DivGradDivisor, Pow, PowGradBase, PowGradExponent, Maximum,
                 Minimum, GradIfGreater, GradIfLess, Where, Equal, NotEqual, Less, LessEqual, Abs, AbsGrad,
                 Exp, Log, Sqrt, SqrtGrad, Tanh, TanhGrad, Sigmoid, SigmoidGrad, Relu, ReluGrad, Silu,
                 SiluGrad, Swiglu, SwigluGradGate, Gelu, GeluGrad, GeluTanh, GeluTanhGrad, Sign, Lerp>;

/// Calls a functor with as many of the arguments as it takes.
template <class Fn, class T>
HT_HOST_DEVICE T apply(T a, [[maybe_unused]] T b, [[maybe_unused]] T c) {
  if constexpr (Fn::arity == 1)
    return Fn::apply(a);
  else if constexpr (Fn::arity == 2)
    return Fn::apply(a, b);
  else
    return Fn::apply(a, b, c);
}

}  // namespace halftape::fn
