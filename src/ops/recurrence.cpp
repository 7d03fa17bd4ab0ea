#include "ops/recurrence.h"

#include "backend/arrays.h"
#include "backend/run.h"
#include "ops/dtypes.h"
#include "ops/matmul.h"

namespace halftape {
namespace {

enum CellInput { cell_x, cell_h, cell_c, cell_weight_ih, cell_weight_hh, cell_bias_ih, cell_bias_hh };
enum CellSaved { kept_gates, kept_h_gates, kept_hs, kept_cs, kept_x, kept_weight_ih, kept_weight_hh };
enum CellOutput { all_h, last_h, last_c };

/// A history has one state more than there are steps, and step t lies between its entries t and t + 1.
struct Steps {
  std::int64_t count;
  bool reverse;

  /// The step that runs in that turn.
  std::int64_t in_turn(std::int64_t turn) const { return reverse ? count - 1 - turn : turn; }
  Array before(const Array& history) const {
    return history.sliced(0, reverse ? 1 : 0, count + (reverse ? 1 : 0));
  }
  Array after(const Array& history) const { return Steps{count, !reverse}.before(history); }
  Array first(const Array& history) const { return history.selected(0, reverse ? count : 0); }
  Array last(const Array& history) const { return history.selected(0, reverse ? 0 : count); }
};

/// The operands are matrices. One that is wider than `width` holds several, side by side.
void run_cell(cell::Function function, std::int64_t width, std::initializer_list<Array> inputs,
              std::initializer_list<Array> outputs) {
  const Array& first = *inputs.begin();
  if (first.numel() == 0) return;
  const Visits visits;
  CellSpec spec{function, {.in = {}, .out = {}, .rows = first.size(0), .width = width}};
  const auto list = [&](auto next, std::initializer_list<Array> arrays, Buffer (Array::*buffer)() const) {
    for (const Array& array : arrays) {
      for (std::int64_t column = 0; column < array.size(1); column += width)
        *next++ = {(array.*buffer)() + column, array.stride(0)};
    }
  };
  list(spec.operands.in.begin(), inputs, &Array::buffer);
  list(spec.operands.out.begin(), outputs, &Array::buffer_to_change);
  run(first.device(), spec);
}

Array history_from(const Tensor& first, const Steps& steps, DType dtype) {
  Array history = Array::empty({steps.count + 1, first.size(0), first.size(1)}, dtype, first.device());
  arrays::copy(steps.first(history), array_of(first));
  return history;
}

/// A weight and its bias, whose gradients come from one matmul where their types agree.
void give_to_layer(Backward& pass, int weight, int bias, const Array& grad, const Array& input) {
  const bool shares = pass.needs(weight) && pass.needs(bias) &&
                      pass.input(bias).dtype == pass.input(weight).dtype &&
                      pass.input(bias).dtype == compute_dtype(grad.dtype());
  Array sums = shares
                   ? Array::empty({grad.size(1)}, pass.input(bias).dtype, grad.device(), pass.category(bias))
                   : Array();
  if (pass.needs(weight)) give_product(pass, weight, grad.transposed(), input, sums);
  pass.give(bias, shares ? std::move(sums) : Array(grad));
}

void recurrence_backward(Backward& pass, const Steps& steps, bool is_lstm) {
  const Array hs = pass.saved(kept_hs);
  const Array cs = pass.saved(kept_cs);
  const Array gates = pass.saved(kept_gates);
  const Array h_gates = pass.saved(kept_h_gates);
  const Array weight_hh = pass.saved(kept_weight_hh);
  const std::int64_t width = hs.size(2);
  const DType wide = compute_dtype(hs.dtype());
  const Shape state{hs.size(1), width};

  const auto gradient_of = [&](CellOutput output) {
    const Array& given = pass.grad(output);
    return given.defined() ? arrays::clone(given, wide) : arrays::full(state, 0, wide, hs.device());
  };
  Array grad_h = gradient_of(last_h);
  Array grad_c = is_lstm ? gradient_of(last_c) : Array();
  Array grad_all = pass.grad(all_h);
  if (!grad_all.defined())
    grad_all = arrays::full({width}, 0, wide, hs.device()).expanded(steps.after(hs).shape());
  if (grad_all.stride(2) != 1) grad_all = arrays::contiguous(grad_all);

  // Each step's gradients take the place of its gates.
  const Array grad_gates = arrays::reuse_or_empty(gates, gates.dtype());
  const Array grad_h_gates = is_lstm ? grad_gates : arrays::reuse_or_empty(h_gates, h_gates.dtype());
  for (std::int64_t turn = steps.count - 1; turn >= 0; --turn) {
    const auto now = [t = steps.in_turn(turn)](const Array& all) { return all.selected(0, t); };
    if (is_lstm) {
      run_cell(cell::LstmGrad{}, width, {now(gates), now(steps.before(cs)), now(grad_all), grad_h, grad_c},
               {now(grad_gates), grad_c});
    } else {
      run_cell(cell::GruGrad{}, width,
               {now(gates), now(h_gates), now(steps.before(hs)), now(grad_all), grad_h},
               {now(grad_gates), now(grad_h_gates), grad_h});
    }
    if (turn > 0 || pass.needs(cell_h))
      arrays::gemm(grad_h, now(grad_h_gates), weight_hh, {.addend = is_lstm ? Array() : grad_h});
  }
  pass.give(cell_h, std::move(grad_h));
  pass.give(cell_c, std::move(grad_c));
  give_to_layer(pass, cell_weight_hh, cell_bias_hh, as_rows(grad_h_gates), as_rows(steps.before(hs)));
  give_to_layer(pass, cell_weight_ih, cell_bias_ih, as_rows(grad_gates), pass.saved(kept_x));
  if (pass.needs(cell_x)) give_product(pass, cell_x, as_rows(grad_gates), pass.saved(kept_weight_ih));
}

}  // namespace

std::pair<Tensor, nn::LstmState> recurrence(const Tensor& x, const nn::LstmState& state,
                                            const nn::CellWeights& weights, bool reverse) {
  const auto& [h, c] = state;
  const bool is_lstm = c.defined();
  const std::string_view name = is_lstm ? "lstm" : "gru";
  Op op(name, {x, h, c, weights.weight_ih, weights.weight_hh, weights.bias_ih, weights.bias_hh});
  op.depends_on(reverse);
  const DType dtype =
      half_under_autocast(name, {x, weights.weight_ih, weights.weight_hh, weights.bias_ih, weights.bias_hh});
  const Steps steps{x.size(0), reverse};
  const std::int64_t width = h.size(1);
  const Array rows = as_rows(op.operand(x, dtype));
  const Array weight_ih = op.operand(weights.weight_ih, dtype);
  const Array weight_hh = op.operand(weights.weight_hh, dtype);
  Array bias;
  Array h_bias;
  if (weights.bias_ih.defined() && is_lstm) {
    bias = arrays::map(fn::Add{}, dtype, {array_of(weights.bias_ih), array_of(weights.bias_hh)});
  } else if (weights.bias_ih.defined()) {
    bias = op.operand(weights.bias_ih, dtype);
    h_bias = op.operand(weights.bias_hh, dtype);
  }

  // An LSTM adds the gates from `h` to those from `x`. A GRU needs them apart.
  const Array gates = Array::empty({steps.count, h.size(0), weight_hh.size(0)}, dtype, x.device());
  const Array h_gates = is_lstm ? Array() : Array::empty(gates.shape(), dtype, x.device());
  const Array hs = history_from(h, steps, dtype);
  const Array cs = is_lstm ? history_from(c, steps, compute_dtype(dtype)) : Array();
  arrays::gemm(as_rows(gates), rows, weight_ih.transposed(), {.bias = bias});
  for (std::int64_t turn = 0; turn < steps.count; ++turn) {
    const auto now = [t = steps.in_turn(turn)](const Array& all) { return all.selected(0, t); };
    const Array old_h = now(steps.before(hs));
    if (is_lstm) {
      arrays::gemm(now(gates), old_h, weight_hh.transposed(), {.addend = now(gates)});
      run_cell(cell::Lstm{}, width, {now(gates), now(steps.before(cs))},
               {now(steps.after(hs)), now(steps.after(cs))});
    } else {
      arrays::gemm(now(h_gates), old_h, weight_hh.transposed(), {.bias = h_bias});
      run_cell(cell::Gru{}, width, {now(gates), now(h_gates), old_h}, {now(steps.after(hs))});
    }
  }

  for (const Array& kept : {gates, h_gates, hs, cs}) op.save(kept);
  op.save_if(op.needs_grad(cell_weight_ih), rows);
  op.save_if(op.needs_grad(cell_x), weight_ih);
  op.save(weight_hh);
  op.set_gradient([steps, is_lstm](Backward& pass) { recurrence_backward(pass, steps, is_lstm); });
  // The last state is a copy, or a checkpoint that starts from it would keep the whole history.
  std::pair<Tensor, nn::LstmState> result;
  result.first = op.add_output(steps.after(hs));
  result.second.first = op.add_output(arrays::clone(steps.last(hs), dtype));
  if (is_lstm) result.second.second = op.add_output(arrays::clone(steps.last(cs), cs.dtype()));
  return result;
}

}  // namespace halftape
