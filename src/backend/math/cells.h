#pragma once

#include <array>
#include <variant>

#include "backend/math/scalar.h"

// One element of one step of a recurrent cell. Gates come before their activations, in PyTorch's order.
// A gradient takes the cell's inputs, then the gradients of `h` as an output and as the next step's state.

namespace halftape::cell {

template <int Inputs, int Outputs>
struct Arity {
  static constexpr int inputs = Inputs;
  static constexpr int outputs = Outputs;
};

template <class T>
struct LstmGates {
  HT_HOST_DEVICE explicit LstmGates(const T* x)
      : input(math::sigmoid(x[0])),
        forget(math::sigmoid(x[1])),
        candidate(math::tanh(x[2])),
        output(math::sigmoid(x[3])),
        old_c(x[4]),
        c(forget * old_c + input * candidate),
        squashed(math::tanh(c)) {}

  T input, forget, candidate, output, old_c, c, squashed;
};

/// Four gates and `c` give `h` and the next `c`.
struct Lstm : Arity<5, 2> {
  template <class T>
  HT_HOST_DEVICE static std::array<T, outputs> apply(const std::array<T, inputs>& x) {
    const LstmGates<T> g(x.data());
    return {g.output * g.squashed, g.c};
  }
};

/// It also takes the gradient of the next `c`, and gives one for each of the cell's inputs.
struct LstmGrad : Arity<8, 5> {
  template <class T>
  HT_HOST_DEVICE static std::array<T, outputs> apply(const std::array<T, inputs>& x) {
    const LstmGates<T> g(x.data());
    const T grad_h = x[5] + x[6];
    const T grad_c = x[7] + grad_h * g.output * (1 - g.squashed * g.squashed);
    return {grad_c * g.candidate * g.input * (1 - g.input), grad_c * g.old_c * g.forget * (1 - g.forget),
            grad_c * g.input * (1 - g.candidate * g.candidate),
            grad_h * g.squashed * g.output * (1 - g.output), grad_c * g.forget};
  }
};

template <class T>
struct GruGates {
  HT_HOST_DEVICE explicit GruGates(const T* x)
      : reset(math::sigmoid(x[0] + x[3])),
        update(math::sigmoid(x[1] + x[4])),
        from_h(x[5]),
        candidate(math::tanh(x[2] + reset * from_h)),
        old_h(x[6]) {}

  T reset, update, from_h, candidate, old_h;
};

/// Three gates from the input, three from `h`, and `h` give the next `h`.
struct Gru : Arity<7, 1> {
  template <class T>
  HT_HOST_DEVICE static std::array<T, outputs> apply(const std::array<T, inputs>& x) {
    const GruGates<T> g(x.data());
    return {g.candidate + g.update * (g.old_h - g.candidate)};
  }
};

/// It gives a gradient for each of the cell's inputs.
struct GruGrad : Arity<9, 7> {
  template <class T>
  HT_HOST_DEVICE static std::array<T, outputs> apply(const std::array<T, inputs>& x) {
    const GruGates<T> g(x.data());
    const T grad_h = x[7] + x[8];
    const T candidate = grad_h * (1 - g.update) * (1 - g.candidate * g.candidate);
    const T reset = candidate * g.from_h * g.reset * (1 - g.reset);
    const T update = grad_h * (g.old_h - g.candidate) * g.update * (1 - g.update);
    return {reset, update, candidate, reset, update, candidate * g.reset, grad_h * g.update};
  }
};

using Function = std::variant<Lstm, LstmGrad, Gru, GruGrad>;

}  // namespace halftape::cell
