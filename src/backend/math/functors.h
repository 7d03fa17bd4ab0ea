#pragma once

#include <cmath>
#include <type_traits>
#include <variant>

#include "backend/math/scalar.h"
#include "backend/math/sine.h"
#include "backend/math/special.h"

// Elementwise maths, written once. `T` is the type of the arithmetic, never a half type: the back ends
// convert as they load and round once as they store. In gradients, `x` is the op's input and `y` its output.

namespace halftape::fn {

inline constexpr int max_arity = 4;

template <int Arity>
struct Reals {
  static constexpr int arity = Arity;
  static constexpr bool takes_integers = false;
  static constexpr bool shares_kernel = false;
};

template <int Arity>
struct AnyNumbers : Reals<Arity> {
  static constexpr bool takes_integers = true;
};

/// On a GPU these functors are branches of one kernel. Loads and stores are most of a kernel's code, so each
/// adds only its own maths to the library.
template <class Operands>
struct Shared : Operands {
  static constexpr bool shares_kernel = true;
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

struct Pow : Shared<AnyNumbers<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T base, T exponent) {
    if constexpr (std::is_floating_point_v<T>) {
      return exponent == 2 ? base * base : math::power(base, exponent);
    } else {
      if (exponent < 0 && base != 1 && base != -1) return 0;
      Wrapping<T> result = 1;
      for (Wrapping<T> power = base; exponent != 0; exponent /= 2, power *= power)
        result *= exponent % 2 != 0 ? power : 1;
      return result;
    }
  }
};

struct PowGradBase : Shared<Reals<3>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T base, T exponent) {
    return exponent == 0 ? T(0) : grad * exponent * math::power(base, exponent - 1);
  }
};

struct PowGradExponent : Shared<Reals<3>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T base, T exponent) {
    return base == 0 && exponent >= 0 ? T(0) : grad * math::power(base, exponent) * std::log(base);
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

struct GradIfGreater : Shared<Reals<3>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T a, T b) {
    return a == b ? grad / 2 : a < b ? T(0) : grad;
  }
};

struct GradIfLess : Shared<Reals<3>> {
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

struct Equal : Shared<AnyNumbers<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return a == b ? 1 : 0;
  }
};

struct NotEqual : Shared<AnyNumbers<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return a != b ? 1 : 0;
  }
};

struct Less : Shared<AnyNumbers<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return a < b ? 1 : 0;
  }
};

struct LessEqual : Shared<AnyNumbers<2>> {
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

struct Sign : Shared<AnyNumbers<1>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return x > 0 ? T(1) : x < 0 ? T(-1) : T(0);
  }
};

/// It starts from the nearer end, so a share of 0 or 1 is exact.
struct Lerp : Reals<3> {
  template <class T>
  HT_HOST_DEVICE static T apply(T from, T to, T share) {
    const bool near_start = std::abs(share) < T(0.5);
    return (near_start ? from : to) + (near_start ? share : share - 1) * (to - from);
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

struct Sin : Shared<Reals<1>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return math::sin(x);
  }
};

struct SinGrad : Shared<Reals<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x) {
    return grad * math::cos(x);
  }
};

struct Cos : Shared<Reals<1>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return math::cos(x);
  }
};

struct CosGrad : Shared<Reals<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x) {
    return -grad * math::sin(x);
  }
};

struct Rsqrt : Shared<Reals<1>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return 1 / std::sqrt(x);
  }
};

struct RsqrtGrad : Shared<Reals<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T y) {
    return T(-0.5) * grad * y * y * y;
  }
};

struct Log1p : Shared<Reals<1>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return math::log1p(x);
  }
};

struct Log1pGrad : Shared<Reals<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x) {
    return grad / (1 + x);
  }
};

struct Expm1 : Shared<Reals<1>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return math::expm1(x);
  }
};

struct Expm1Grad : Shared<Reals<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T y) {
    return grad * (y + 1);
  }
};

struct Erf : Shared<Reals<1>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return math::erf(x);
  }
};

struct ErfGrad : Shared<Reals<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x) {
    return grad * T(1.1283791670955126) * math::exp(-x * x);  // 2 / sqrt(pi)
  }
};

struct IsFinite : Shared<Reals<1>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x) {
    return std::abs(x) < math::infinity<T> ? 1 : 0;
  }
};

struct Clamp : Shared<AnyNumbers<3>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x, T low, T high) {
    // A NaN element fails both tests and stays, and a NaN bound replaces the element.
    const T raised = x < low ? low : x;
    const T lowered = raised > high ? high : raised;
    return math::is_nan(low) ? low : math::is_nan(high) ? high : lowered;
  }
};

/// In the gradients of `Clamp`, a bound that was left out is NaN, which no element reaches.
struct ClampGrad : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T low, T high) {
    return x <= low || x >= high || math::is_nan(x) ? T(0) : grad;
  }
};

/// Between tensors, an element that meets one bound shares its gradient with it.
struct ClampGradSharing : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T low, T high) {
    return x < low || x > high || math::is_nan(x) ? T(0) : (x == low) != (x == high) ? grad / 2 : grad;
  }
};

struct ClampGradLow : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T low, T high) {
    return high < low ? T(0) : x < low ? grad : x == low && x != high ? grad / 2 : T(0);
  }
};

struct ClampGradHigh : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T low, T high) {
    return high < low || x > high ? grad : x == high && x != low ? grad / 2 : T(0);
  }
};

struct LeakyRelu : Shared<Reals<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x, T slope) {
    return x > 0 ? x : x * slope;
  }
};

/// Unless the slope is negative, the output can stand in for `x`.
struct LeakyReluGrad : Shared<Reals<3>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T slope) {
    return x > 0 ? grad : grad * slope;
  }
};

struct Softplus : Shared<Reals<3>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x, T beta, T threshold) {
    return x * beta > threshold ? x : math::softplus(x * beta) / beta;
  }
};

struct SoftplusGrad : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T beta, T threshold) {
    return x * beta > threshold ? grad : grad * math::sigmoid(x * beta);
  }
};

/// The mean is measured from the first element.
struct VarGrad : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T first, T mean) {
    return grad * (x - first - mean);
  }
};

struct LogSumExpGrad : Shared<Reals<3>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T y) {
    return grad * math::exp(x - math::softmax_shift(y));
  }
};

struct NormGrad : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T y, T p) {
    return x == 0 || y == 0 ? T(0) : AbsGrad::apply(grad, x) * math::power(std::abs(x / y), p - 1);
  }
};

struct EuclideanNormGrad : Shared<Reals<3>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T y) {
    return y == 0 ? T(0) : grad * (x / y);
  }
};

/// Whether an element is one that gives an infinite order's norm its value.
struct SetsNorm : Shared<Reals<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x, T y) {
    return std::abs(x) == y || math::is_nan(x) ? 1 : 0;
  }
};

struct Distance : Shared<Reals<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return std::abs(a - b);
  }
};

struct SignOfDifference : Shared<Reals<2>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T a, T b) {
    return Sign::apply(a - b);
  }
};

struct Huber : Shared<Reals<3>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x, T target, T delta) {
    const T distance = std::abs(x - target);
    return distance < delta ? distance * distance / 2 : delta * (distance - delta / 2);
  }
};

struct HuberGrad : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T target, T delta) {
    return grad * Clamp::apply(x - target, -delta, delta);
  }
};

struct HuberGradTarget : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T target, T delta) {
    return HuberGrad::apply(grad, target, x, delta);
  }
};

/// softplus(x) and softplus(-x) have a term in common.
struct Bce : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x, T target, T pos_weight, T weight) {
    const T both = math::softplus(-std::abs(x));
    return weight * ((1 - target) * (Relu::apply(x) + both) + pos_weight * target * (Relu::apply(-x) + both));
  }
};

/// sigmoid(x) and sigmoid(-x) come from one exponential, and neither from a difference that could cancel.
struct BceGrad : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T target, T pos_weight) {
    const T odds = math::exp(-std::abs(x));
    const T slope = (1 - target) * (x < 0 ? odds : 1) - pos_weight * target * (x < 0 ? 1 : odds);
    return grad * slope / (1 + odds);
  }
};

struct BceGradTarget : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T /*target*/, T pos_weight) {
    return grad * ((pos_weight - 1) * math::softplus(-x) - x);
  }
};

struct KlDiv : Shared<Reals<3>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T x, T target, T is_log) {
    const T p = is_log != 0 ? math::exp(target) : target;
    return p == 0 ? T(0) : p * ((is_log != 0 ? target : std::log(target)) - x);
  }
};

struct KlDivGrad : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T /*x*/, T target, T is_log) {
    return -grad * (is_log != 0 ? math::exp(target) : target);
  }
};

struct KlDivGradTarget : Shared<Reals<4>> {
  template <class T>
  HT_HOST_DEVICE static T apply(T grad, T x, T target, T is_log) {
    if (is_log != 0) return grad * KlDiv::apply(x - 1, target, is_log);
    return target == 0 ? T(0) : grad * (std::log(target) + 1 - x);
  }
};

/// Both back ends build a loop for each functor listed here.
using Functor =
    std::variant<Identity, Add, Sub, Mul, Div, DivGradDivisor, Pow, PowGradBase, PowGradExponent, Maximum,
                 Minimum, GradIfGreater, GradIfLess, Where, Equal, NotEqual, Less, LessEqual, Abs, AbsGrad,
                 Exp, Log, Sqrt, SqrtGrad, Tanh, TanhGrad, Sigmoid, SigmoidGrad, Relu, ReluGrad, Silu,
                 SiluGrad, Swiglu, SwigluGradGate, Gelu, GeluGrad, GeluTanh, GeluTanhGrad, Sign, Lerp, Sin,
                 SinGrad, Cos, CosGrad, Rsqrt, RsqrtGrad, Log1p, Log1pGrad, Expm1, Expm1Grad, Erf, ErfGrad,
                 IsFinite, Clamp, ClampGrad, ClampGradSharing, ClampGradLow, ClampGradHigh, LeakyRelu,
                 LeakyReluGrad, Softplus, SoftplusGrad, VarGrad, LogSumExpGrad, NormGrad, EuclideanNormGrad,
                 SetsNorm, Distance, SignOfDifference, Huber, HuberGrad, HuberGradTarget, Bce, BceGrad,
                 BceGradTarget, KlDiv, KlDivGrad, KlDivGradTarget>;

/// Calls a functor with as many of the arguments as it takes.
template <class Fn, class T>
HT_HOST_DEVICE T apply(T a, [[maybe_unused]] T b, [[maybe_unused]] T c, [[maybe_unused]] T d) {
  if constexpr (Fn::arity == 1)
    return Fn::apply(a);
  else if constexpr (Fn::arity == 2)
    return Fn::apply(a, b);
  else if constexpr (Fn::arity == 3)
    return Fn::apply(a, b, c);
  else
    return Fn::apply(a, b, c, d);
}

}  // namespace halftape::fn
