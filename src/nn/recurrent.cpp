#include <halftape/nn/recurrent.h>
#include <halftape/ops.h>
#include <halftape/scan.h>

#include <algorithm>

#include "core/check.h"
#include "nn/init.h"
#include "ops/dropout.h"
#include "ops/dtypes.h"
#include "ops/recurrence.h"

namespace halftape::nn {
namespace {

using CellStates = std::vector<LstmState>;

/// Enough to give the shared matmuls many rows, and few enough to give a plan fine steps.
constexpr std::int64_t elements_per_step = 16;

/// Runs a stack of cells in one direction, and moves their states on. Each step of the scan goes through all
/// the cells, so that no whole sequence lies between two of them.
Tensor scan_cells(const Tensor& x, const std::vector<CellWeights>& cells, CellStates& states,
                  double dropout_p, bool reverse) {
  const std::int64_t count = ceil_div(x.size(0), elements_per_step);
  const auto step = [=](std::int64_t turn, CellStates now) {
    const std::int64_t begin = (reverse ? count - 1 - turn : turn) * elements_per_step;
    Tensor y = slice(x, 0, begin, begin + elements_per_step);
    for (std::size_t i = 0; i < cells.size(); ++i)
      std::tie(y, now[i]) = recurrence(i > 0 ? dropout(y, dropout_p) : y, now[i], cells[i], reverse);
    return std::pair(std::move(now), std::move(y));
  };
  Tensors outputs;
  std::tie(states, outputs) =
      detail::scan_to_list(reverse ? "reverse" : "time", count, std::move(states), step);
  if (reverse) std::ranges::reverse(outputs);
  return cat(outputs);
}

}  // namespace

const char* Recurrent::name() const {
  return std::array{"LSTM", "GRU", "LSTMCell", "GRUCell"}[static_cast<std::size_t>(kind_)];
}

Recurrent::Recurrent(Kind kind, std::int64_t input_size, std::int64_t hidden_size,
                     const RecurrentOptions& options)
    : kind_(kind), options_(options) {
  check(input_size > 0 && hidden_size > 0 && options.num_layers > 0, name(),
        ": expected a positive input size, hidden size and number of layers, got ", input_size, ", ",
        hidden_size, " and ", options.num_layers);
  checked_probability(name(), options.dropout);
  const int directions = options.bidirectional ? 2 : 1;
  const std::int64_t gates = (has_c() ? 4 : 3) * hidden_size;
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  for (std::int64_t i = 0; i < options.num_layers * directions; ++i) {
    const std::string suffix =
        is_cell() ? "" : concat("_l", i / directions, i % directions == 1 ? "_reverse" : "");
    const auto add = [&](const std::string& prefix, const Shape& shape) {
      return register_parameter(prefix + suffix, uniform_within(shape, bound));
    };
    cells_.push_back({add("weight_ih", {gates, i < directions ? input_size : directions * hidden_size}),
                      add("weight_hh", {gates, hidden_size}),
                      options.bias ? add("bias_ih", {gates}) : Tensor(),
                      options.bias ? add("bias_hh", {gates}) : Tensor()});
  }
}

std::pair<Tensor, LstmState> Recurrent::call_with(const Tensor& x, const LstmState& state) {
  return call([this](const Tensor& input, const LstmState& first) { return run(input, first); }, x, state);
}

Tensor Recurrent::run_layers(Tensor x, CellStates& states) const {
  const double dropout_p = is_training() ? options_.dropout : 0;
  if (!options_.bidirectional) return scan_cells(x, cells_, states, dropout_p, false);
  for (std::size_t layer = 0; layer < cells_.size(); layer += 2) {
    if (layer > 0) x = dropout(x, dropout_p);
    Tensors halves;
    for (const std::size_t i : {layer, layer + 1}) {
      CellStates state{states[i]};
      halves.push_back(scan_cells(x, {cells_[i]}, state, 0, i != layer));
      states[i] = state[0];
    }
    x = cat(halves, 2);
  }
  return x;
}

std::pair<Tensor, LstmState> Recurrent::run(const Tensor& x, const LstmState& state) const {
  const std::int64_t input_size = cells_[0].weight_ih.size(1);
  const int full_rank = is_cell() ? 2 : 3;
  const bool batched = x.dim() == full_rank;
  const char* layout = is_cell()              ? "[batch, "
                       : options_.batch_first ? "[batch, length, "
                                              : "[length, batch, ";
  check((batched || x.dim() == full_rank - 1) && x.size(-1) == input_size, name(), ": expected ", layout,
        input_size, "], with or without the batch, got ", x.shape());
  const bool swaps = batched && options_.batch_first;
  Tensor sequence = is_cell() ? unsqueeze(x, 0) : swaps ? transpose(x, 0, 1) : x;
  if (!batched) sequence = unsqueeze(sequence, 1);
  check(sequence.size(0) > 0, name(), ": expected a length of at least 1, got ", x.shape());

  const Shape stacked{std::ssize(cells_), sequence.size(1), cells_[0].weight_hh.size(1)};
  Shape outside = stacked;
  if (!batched) outside.erase(1);
  if (is_cell()) outside.erase(0);
  CellStates states(cells_.size());
  const auto parts =
      has_c() ? std::vector{&LstmState::first, &LstmState::second} : std::vector{&LstmState::first};
  for (const auto part : parts) {
    const Tensor& given = state.*part;
    check(!given.defined() || (given.shape() == outside && is_floating(given.dtype())), name(),
          ": expected a floating state ", outside, ", got ",
          given.defined() ? concat(given.dtype(), ' ', given.shape()) : "");
    const Tensors rows =
        unbind(given.defined() ? reshape(given, stacked) : zeros(stacked, {x.dtype(), x.device()}));
    for (std::size_t i = 0; i < rows.size(); ++i) states[i].*part = rows[i];
  }

  Tensor output;
  if (is_cell())
    std::tie(output, states[0]) = recurrence(sequence, states[0], cells_[0], false);
  else
    output = run_layers(sequence, states);

  LstmState last;
  for (const auto part : parts) {
    Tensors rows;
    for (const LstmState& cell : states) rows.push_back(cell.*part);
    last.*part = reshape(rows.size() == 1 ? rows[0] : stack(rows), outside);
  }
  if (has_c()) last.second = last.second.to(fp32_under_autocast(output.dtype(), x.device()));
  return {swaps ? transpose(output, 0, 1) : batched ? output : squeeze(output, 1), last};
}

}  // namespace halftape::nn
