#pragma once

#include <halftape/nn/module.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

// A state that is left out is zeros. Under autocast the results are half, but an LSTM's `c` is FP32.

#pragma GCC visibility push(default)
namespace halftape::nn {

/// `h` and `c`.
using LstmState = std::pair<Tensor, Tensor>;

struct CellWeights {
  Tensor weight_ih;
  Tensor weight_hh;
  Tensor bias_ih = {};
  Tensor bias_hh = {};
};

struct RecurrentOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  /// On the output of each layer but the last.
  double dropout = 0;
  bool bidirectional = false;
};

/// What the recurrent modules share. A sequence runs as a `scan` whose steps each take 16 of its elements.
class Recurrent : public Module {
 public:
  /// By layer, and then by direction.
  const std::vector<CellWeights>& cells() const { return cells_; }

 protected:
  enum class Kind { lstm, gru, lstm_cell, gru_cell };

  Recurrent(Kind kind, std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options);
  /// Returns the output and the last state. A GRU's states have no `c`.
  std::pair<Tensor, LstmState> run(const Tensor& x, const LstmState& state) const;
  /// `run`, as this module's region.
  std::pair<Tensor, LstmState> call_with(const Tensor& x, const LstmState& state);

 private:
  bool has_c() const { return kind_ == Kind::lstm || kind_ == Kind::lstm_cell; }
  bool is_cell() const { return kind_ == Kind::lstm_cell || kind_ == Kind::gru_cell; }
  const char* name() const;
  Tensor run_layers(Tensor x, std::vector<LstmState>& states) const;

  Kind kind_;
  RecurrentOptions options_;
  std::vector<CellWeights> cells_;
};

/// Takes `[length, batch, input_size]`, and a state of `[layers * directions, batch, hidden_size]`. Both may
/// leave out the batch.
class LSTM : public Recurrent {
 public:
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {})
      : Recurrent(Kind::lstm, input_size, hidden_size, options) {}

  /// `auto [output, state] = lstm(x)`.
  std::pair<Tensor, LstmState> operator()(const Tensor& x, const LstmState& state = {}) {
    return call_with(x, state);
  }
  /// The output alone, as in a `Sequential`.
  Tensor forward(const Tensor& x) override { return run(x, {}).first; }
};

/// As `LSTM`, with `h` for its state.
class GRU : public Recurrent {
 public:
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {})
      : Recurrent(Kind::gru, input_size, hidden_size, options) {}

  std::pair<Tensor, Tensor> operator()(const Tensor& x, const Tensor& h = {}) {
    auto [output, last] = call_with(x, {h, {}});
    return {output, last.first};
  }
  Tensor forward(const Tensor& x) override { return run(x, {}).first; }
};

struct CellOptions {
  bool bias = true;
};

/// One step, for a `scan` of your own: `[batch, input_size]` and a state of `[batch, hidden_size]` give the
/// next.
class LSTMCell : public Recurrent {
 public:
  LSTMCell(std::int64_t input_size, std::int64_t hidden_size, CellOptions options = {})
      : Recurrent(Kind::lstm_cell, input_size, hidden_size, {.bias = options.bias}) {}

  LstmState operator()(const Tensor& x, const LstmState& state = {}) { return call_with(x, state).second; }
};

class GRUCell : public Recurrent {
 public:
  GRUCell(std::int64_t input_size, std::int64_t hidden_size, CellOptions options = {})
      : Recurrent(Kind::gru_cell, input_size, hidden_size, {.bias = options.bias}) {}

  Tensor operator()(const Tensor& x, const Tensor& h = {}) { return call_with(x, {h, {}}).second.first; }
};

}  // namespace halftape::nn
#pragma GCC visibility pop
