#include <halftape/ops.h>

#include <utility>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/losses.h"
#include "ops/op.h"

// The losses that compare each element of an input with its own target.

namespace halftape {
namespace {

DType loss_dtype(std::string_view op, const Tensor& input, const Tensor& target) {
  // Broadcasting [n, 1] against [n] would give a plausible number and a wrong model.
  check(input.shape() == target.shape(), op, ": expected equal shapes, got ", input.shape(), " and ",
        target.shape());
  return compute_dtype(floating(promote_types(input.dtype(), target.dtype())));
}

/// The factor on each loss in the result.
double loss_share(const Tensor& input, Reduction reduction) {
  if (reduction == Reduction::mean) return 1 / static_cast<double>(input.numel());
  return reduction == Reduction::batchmean && input.dim() > 0 ? 1 / static_cast<double>(input.size(0)) : 1;
}

Array total_loss(const Array& losses, Reduction reduction, double share) {
  if (reduction == Reduction::none) return losses;
  const Array flat = arrays::reshape(losses, {losses.numel()});
  return arrays::reshape(arrays::reduce(ReduceSpec::Kind::sum, flat, {0}, flat.dtype(), share), {});
}

Array scaled_gradient(const Array& grad, double share) {
  return share == 1 ? grad : arrays::map(fn::Mul{}, grad.dtype(), {grad, share});
}

/// `value` takes (input, target, setting, weight), and the gradients (grad, input, target, setting).
struct LossRule {
  fn::Functor value;
  fn::Functor of_input;
  fn::Functor of_target;
  Scalar setting;
  bool of_input_reads_input = true;
};

arrays::MapInput given_or(const Array& array, Scalar number) {
  return array.defined() ? arrays::MapInput(array) : arrays::MapInput(number);
}

/// `settings` stands in for the rule's one number. It and `weight` are optional.
Tensor loss_by_rule(std::string_view name, const LossRule& rule, const Tensor& input, const Tensor& target,
                    Reduction reduction, const Tensor& settings = {}, const Tensor& weight = {}) {
  const DType dtype = loss_dtype(name, input, target);
  Op op(name, {input, target, settings, weight});
  op.depends_on(reduction, rule.setting);
  const Array each_setting = array_or_none(settings);
  const Array each_weight = array_or_none(weight);
  op.save_if(rule.of_input_reads_input || op.needs_grad(1), array_of(input));
  for (const Array& array : {array_of(target), each_setting, each_weight}) op.save(array);
  const Array losses = arrays::map(
      rule.value, dtype,
      {array_of(input), array_of(target), given_or(each_setting, rule.setting), given_or(each_weight, 1)});

  const double share = loss_share(input, reduction);
  return op.finish(total_loss(losses, reduction, share), [rule, share](Backward& pass) {
    Array x = pass.saved(0);
    const Array goal = pass.saved(1);
    const Array setting = pass.saved(2);
    Array grad = scaled_gradient(pass.grad(), share);
    if (const Array factor = pass.saved(3); factor.defined())
      grad = arrays::map(fn::Mul{}, grad.dtype(), {grad, factor});
    // The input's gradient comes last, since it may take the input's place.
    for (const int i : {1, 0}) {
      if (!pass.needs(i)) continue;
      const DType type = pass.input(i).dtype;
      Array gradient = i == 0 && x.defined() ? arrays::reuse_or_empty(x, type)
                                             : Array::empty(goal.shape(), type, goal.device());
      arrays::map_into(gradient, i == 0 ? rule.of_input : rule.of_target,
                       {grad, given_or(x, 0), goal, given_or(setting, rule.setting)});
      if (i == 0) x = {};
      pass.give(i, std::move(gradient));
    }
  });
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  refuse_batchmean("mse_loss", reduction);
  const Tensor difference = input.to(loss_dtype("mse_loss", input, target)) - target;
  const Tensor squares = difference * difference;
  return reduction == Reduction::none ? squares : reduction == Reduction::sum ? sum(squares) : mean(squares);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  refuse_batchmean("l1_loss", reduction);
  const DType dtype = loss_dtype("l1_loss", input, target);
  Op op("l1_loss", {input, target});
  op.depends_on(reduction);
  const arrays::MapInputs both{array_of(input), array_of(target)};
  op.save(op.recording() ? arrays::map(fn::SignOfDifference{}, DType::bf16, both) : Array());
  const double share = loss_share(input, reduction);
  return op.finish(
      total_loss(arrays::map(fn::Distance{}, dtype, both), reduction, share), [share](Backward& pass) {
        const Array signs = pass.saved(0);
        for (const int i : {0, 1}) {
          if (!pass.needs(i)) continue;
          pass.give(i, arrays::map(fn::Mul{}, pass.input(i).dtype,
                                   {scaled_gradient(pass.grad(), i == 0 ? share : -share), signs}));
        }
      });
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberOptions& options) {
  refuse_batchmean("huber_loss", options.reduction);
  check(options.delta > 0, "huber_loss: expected a positive delta, got ", options.delta);
  return loss_by_rule("huber_loss", {fn::Huber{}, fn::HuberGrad{}, fn::HuberGradTarget{}, options.delta},
                      input, target, options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BceWithLogitsOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy_with_logits";
  refuse_batchmean(op, options.reduction);
  const auto check_weight = [&](std::string_view label, const Tensor& weight) {
    if (!weight.defined()) return;
    require_constant(op, label, weight);
    check(broadcasts_to(weight.shape(), input.shape()), op, ": expected a ", label, " that broadcasts to ",
          input.shape(), ", got ", weight.shape());
  };
  check_weight("weight", options.weight);
  check_weight("pos_weight", options.pos_weight);
  return loss_by_rule(op, {fn::Bce{}, fn::BceGrad{}, fn::BceGradTarget{}, 1}, input, target,
                      options.reduction, options.pos_weight, options.weight);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options) {
  return loss_by_rule(
      "kl_div", {fn::KlDiv{}, fn::KlDivGrad{}, fn::KlDivGradTarget{}, options.log_target ? 1 : 0, false},
      input, target, options.reduction);
}

}  // namespace halftape
