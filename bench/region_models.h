#pragma once

#include <halftape/halftape.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

// Four models with no `Sequential`. Each is written the natural way, and can also be given checkpoints by
// hand, in one of several numbered ways.

namespace halftape::bench {

inline constexpr int natural = -1;

template <class Fn, class... Inputs>
auto checkpoint_if(bool wanted, Fn fn, Inputs... inputs) {
  return wanted ? checkpoint(fn, inputs...) : fn(inputs...);
}

/// The steps from `first` up to `last`, in checkpoints of `lengths[0]` steps, inside which are those of the
/// next length. Backward needs the last of each at once, so that is no checkpoint.
template <class State, class Fn>
State in_chunks(std::int64_t first, std::int64_t last, std::vector<std::int64_t> lengths, State state,
                Fn fn) {
  if (lengths.empty()) {
    while (first < last) state = fn(first++, state);
    return state;
  }
  const std::int64_t length = lengths[0];
  lengths.erase(lengths.begin());
  for (; first < last; first += length) {
    const auto chunk = [=](const State& start) {
      return in_chunks(first, std::min(first + length, last), lengths, start, fn);
    };
    state = checkpoint_if(first + length < last, chunk, state);
  }
  return state;
}

inline const std::vector<std::vector<std::int64_t>> chunk_lengths{{1},
                                                                  {5},
                                                                  {10},
                                                                  {16},
                                                                  {20},
                                                                  {25},
                                                                  {32},
                                                                  {50},
                                                                  {100},
                                                                  {32, 1},
                                                                  {100, 10},
                                                                  {50, 5},
                                                                  {64, 4},
                                                                  {100, 10, 1},
                                                                  {125, 25, 5},
                                                                  {256, 64, 16, 4, 1},
                                                                  {512, 256, 128, 64, 32, 16, 8, 4, 2, 1}};

struct TwoConvs : nn::Module {
  TwoConvs(std::int64_t in, std::int64_t out)
      : first(register_module("first", nn::Conv2d(in, out, 3, {.padding = 1}))),
        second(register_module("second", nn::Conv2d(out, out, 3, {.padding = 1}))) {}

  Tensor forward(const Tensor& x) override { return relu((*second)(relu((*first)(x)))); }

  std::shared_ptr<nn::Conv2d> first;
  std::shared_ptr<nn::Conv2d> second;
};

struct Up : nn::ModuleOf<Tensor(const Tensor&, const Tensor&)> {
  explicit Up(std::int64_t width) : convs(register_module("convs", TwoConvs(3 * width, width))) {}

  Tensor forward(const Tensor& x, const Tensor& skip) override {
    const Tensor doubled = expand(unsqueeze(unsqueeze(x, 3), 5), {-1, -1, -1, 2, -1, 2});
    return (*convs)(cat({reshape(doubled, {x.size(0), x.size(1), 2 * x.size(2), 2 * x.size(3)}), skip}, 1));
  }

  std::shared_ptr<TwoConvs> convs;
};

struct Down : nn::Module {
  explicit Down(std::int64_t width) : convs(register_module("convs", TwoConvs(width / 2, width))) {}

  Tensor forward(const Tensor& x) override { return (*convs)(max_pool2d(x, 2)); }

  std::shared_ptr<TwoConvs> convs;
};

struct UNet : nn::Module {
  static constexpr int levels = 4;
  /// Every set of its nine blocks, with each pooling inside its checkpoint or before it.
  static constexpr int ways = 1024;

  UNet(std::int64_t rows, std::int64_t side, std::int64_t width)
      : images{rows, 3, side, side},
        stem(register_module("stem", TwoConvs(3, width))),
        head(register_module("head", nn::Conv2d(width, 1, 1))) {
    for (int i = 0; i < levels; ++i) {
      down.push_back(register_module("down" + std::to_string(i), Down(2 * width << i)));
      up.push_back(register_module("up" + std::to_string(i), Up(width << i)));
    }
  }

  Tensor loss(Device device, int way) {
    const auto chosen = [way](int bit) { return way != natural && (way >> bit & 1) != 0; };
    Tensor x = checkpoint_if(chosen(8), std::ref(*stem), randn(images, {.device = device}));
    Tensors skips;
    for (int i = 0; i < levels; ++i) {
      skips.push_back(x);
      x = chosen(9) ? checkpoint_if(chosen(i), std::ref(*down[i]->convs), max_pool2d(x, 2))
                    : checkpoint_if(chosen(i), std::ref(*down[i]), x);
    }
    for (int i = levels; i-- > 0; skips.pop_back())
      x = checkpoint_if(chosen(levels + i), std::ref(*up[i]), x, skips.back());
    return mean(pow((*head)(x), 2));
  }

  Shape images;
  std::shared_ptr<TwoConvs> stem;
  std::shared_ptr<nn::Conv2d> head;
  std::vector<std::shared_ptr<Down>> down;
  std::vector<std::shared_ptr<Up>> up;
};

struct DecoderLayer : nn::ModuleOf<Tensor(const Tensor&, const Tensor&)> {
  explicit DecoderLayer(std::int64_t width)
      : own(register_module("own", nn::MultiheadAttention(width, 2))),
        cross(register_module("cross", nn::MultiheadAttention(width, 2))),
        widen(register_module("widen", nn::Linear(width, 4 * width))),
        narrow(register_module("narrow", nn::Linear(4 * width, width))) {
    for (int i = 0; i < 3; ++i)
      norms.push_back(register_module("norm" + std::to_string(i), nn::LayerNorm(width)));
  }

  Tensor forward(const Tensor& input, const Tensor& memory) override {
    Tensor x = input + (*own)((*norms[0])(input), {.is_causal = true});
    x = x + (*cross)((*norms[1])(x), memory, memory);
    return x + (*narrow)(dropout(gelu((*widen)((*norms[2])(x))), 0.1));
  }

  std::shared_ptr<nn::MultiheadAttention> own;
  std::shared_ptr<nn::MultiheadAttention> cross;
  std::shared_ptr<nn::Linear> widen;
  std::shared_ptr<nn::Linear> narrow;
  std::vector<std::shared_ptr<nn::LayerNorm>> norms;
};

struct EncoderDecoder : nn::Module {
  static constexpr int layers = 6;
  /// The first few layers of each stack, and perhaps the encoder in halves or as a whole around those.
  static constexpr int ways = 7 * 7 * 3;

  EncoderDecoder(std::int64_t rows, std::int64_t length, std::int64_t width) : tokens{rows, length, width} {
    const nn::TransformerEncoderLayerOptions options{
        .dim_feedforward = 4 * width, .activation = nn::Activation::gelu, .norm_first = true};
    for (int i = 0; i < layers; ++i) {
      encoder.push_back(
          register_module("encoder" + std::to_string(i), nn::TransformerEncoderLayer(width, 2, options)));
      decoder.push_back(register_module("decoder" + std::to_string(i), DecoderLayer(width)));
    }
  }

  Tensor loss(Device device, int way) {
    way = std::max(way, 0);
    const int together = way / 49 == 1 ? layers / 2 : layers;
    Tensor memory = randn(tokens, {.device = device});
    for (int first = 0; first < layers; first += together) {
      memory = checkpoint_if(
          way >= 49,
          [this, way, first, together](Tensor x) {
            for (int i = first; i < first + together; ++i)
              x = checkpoint_if(i < way % 7, std::ref(*encoder[i]), x);
            return x;
          },
          std::move(memory));
    }
    Tensor x = randn(tokens, {.device = device});
    for (int i = 0; i < layers; ++i) x = checkpoint_if(i < way / 7 % 7, std::ref(*decoder[i]), x, memory);
    return mean(pow(x, 2));
  }

  Shape tokens;
  std::vector<std::shared_ptr<nn::TransformerEncoderLayer>> encoder;
  std::vector<std::shared_ptr<DecoderLayer>> decoder;
};

using Pair = std::pair<Tensor, Tensor>;

struct Lstm : nn::Module {
  static inline const int ways = static_cast<int>(chunk_lengths.size());

  Lstm(std::int64_t rows, std::int64_t length, std::int64_t width)
      : inputs{length, rows, 8},
        state{rows, width},
        gates(register_module("gates", nn::Linear(8 + width, 4 * width))) {}

  Tensor loss(Device device, int way) {
    const auto cell = [this, xs = randn(inputs, {.device = device})](std::int64_t t, const Pair& last) {
      const auto& [h, c] = last;
      const Tensor all = (*gates)(cat({reshape(slice(xs, 0, t, t + 1), {h.size(0), 8}), h}, 1));
      const auto gate = [&all, width = h.size(1)](int i) {
        return slice(all, 1, i * width, (i + 1) * width);
      };
      const Tensor next = sigmoid(gate(0)) * c + sigmoid(gate(1)) * tanh(gate(2));
      return Pair(sigmoid(gate(3)) * tanh(next), next);
    };
    Pair start(zeros(state, {.device = device}), zeros(state, {.device = device}));
    const Pair end = way == natural ? scan("time", inputs[0], std::move(start), cell)
                                    : in_chunks(0, inputs[0], chunk_lengths[way], std::move(start), cell);
    return mean(pow(end.first, 2));
  }

  Shape inputs;
  Shape state;
  std::shared_ptr<nn::Linear> gates;
};

/// Damped oscillators with a force that saturates. It has no modules at all.
struct Oscillators {
  static inline const int ways = static_cast<int>(chunk_lengths.size());

  Oscillators(std::int64_t bodies, std::int64_t count) : steps(count), stiffness(rand({bodies})) {}

  void to(Device device) { stiffness = stiffness.to(device).set_requires_grad(); }
  Tensors parameters() const { return {stiffness}; }

  Tensor loss(Device device, int way) {
    const auto advance = [this](std::int64_t, const Pair& last) {
      const auto& [position, velocity] = last;
      const Tensor next = velocity * 0.999 - stiffness * tanh(position) * 0.01;
      return Pair(position + next * 0.01, next);
    };
    Pair start(randn(stiffness.shape(), {.device = device}), zeros_like(stiffness));
    const Pair end = way == natural ? scan("time", steps, std::move(start), advance)
                                    : in_chunks(0, steps, chunk_lengths[way], std::move(start), advance);
    return mean(pow(end.first, 2));
  }

  std::int64_t steps;
  Tensor stiffness;
};

template <class Model>
Step step_of(Model& model, Device device, int way = natural) {
  return [&model, device, way, parameters = model.parameters()] {
    for (const Tensor& parameter : parameters) parameter.set_grad({});
    model.loss(device, way).backward();
    for (const Tensor& parameter : parameters) parameter.set_grad({});
  };
}

}  // namespace halftape::bench
