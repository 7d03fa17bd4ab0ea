#include "ops/op_cases.h"

namespace halftape {
namespace {

Tensor weighted_entropy(const Tensors& x, Reduction reduction, double smoothing) {
  return cross_entropy(x[0], x[1],
                       {.reduction = reduction, .weight = x[2] / 4, .label_smoothing = smoothing});
}

Tensor smoothed_head(const Tensors& x, Reduction reduction) {
  return linear_cross_entropy(x[0], x[1], x[2],
                              {.reduction = reduction, .chunk_rows = 3, .label_smoothing = 0.2});
}

}  // namespace

std::vector<OpCase> maths_cases() {
  return {
      {"sin", OP(sin(x[0]))},
      {"cos", OP(cos(x[0]))},
      {"expm1", OP(expm1(x[0]))},
      {"erf", OP(erf(x[0]))},
      {"isfinite", OP(isfinite(x[0]))},
      {"rsqrt", OP(rsqrt(x[0]))},
      {"log1p", OP(log1p(x[0]))},
      {"softplus", OP(softplus(x[0]))},
      {"softplus_sharp", OP(softplus(x[0], {.beta = 2, .threshold = 1.1}))},
      {"leaky_relu", OP(leaky_relu(x[0]) + leaky_relu(x[0], -0.5))},
      {"clamp", OP(clamp(x[0], -0.7, 0.9) + clamp(x[0], 0.1) - clamp(x[0], {}, -0.3))},
      {"clamp_tensors", OP(clamp(x[0], x[1], x[2]))},
      {"clamp_ties", OP(clamp(x[0], 0, 1)), false},
      {"clamp_tensor_ties", OP(clamp(x[0], x[1], x[2])), false},

      {"min", OP(min(x[0]))},
      {"min_ties", OP(min(x[0])), false},
      {"min_dim", OP(min(x[0], 1).values)},
      {"min_dim_ties", OP(min(x[0], -1, true).values), false},
      {"argmin", OP(argmin(x[0]))},
      {"argmin_dim", OP(argmin(x[0], 0))},
      {"var", OP(var(x[0]))},
      {"var_dims", OP(var(x[0], {0, -1}, {.correction = 0, .keepdim = true}))},
      {"logsumexp", OP(logsumexp(x[0], 1))},
      {"norm_1", OP(norm(x[0], 1, 1))},
      {"norm_2", OP(norm(x[0], 2, 1))},
      {"norm_3", OP(norm(x[0], 3, 1))},
      {"norm_root", OP(norm(x[0], 0.5, 1))},
      {"norm_infinity", OP(norm(x[0], inf, 1))},
      {"norm_least", OP(norm(x[0], -inf, 1))},
      {"norm_ties", OP(norm(x[0], inf)), false},
      {"norm_zeros", OP(norm(x[0], 2, 1) + norm(x[0], 1, 1) + norm(x[0], 3, 1)), false},

      {"l1_loss", OP(l1_loss(x[0], x[1]))},
      {"l1_loss_none", OP(l1_loss(x[0], x[1], Reduction::none))},
      {"huber_loss", OP(huber_loss(x[0], x[1], {.delta = 0.7}))},
      {"binary_cross_entropy", OP(binary_cross_entropy_with_logits(x[0], x[1]))},
      {"binary_cross_entropy_weighted",
       OP(binary_cross_entropy_with_logits(x[0], x[1], {x[2] / 4, Reduction::none, x[3] / 4}))},
      {"kl_div_loss", OP(kl_div(x[0], x[1], {.reduction = Reduction::batchmean}))},
      {"kl_div_loss_log", OP(kl_div(x[0], x[1], {.reduction = Reduction::sum, .log_target = true}))},
      {"cross_entropy_smoothed", OP(cross_entropy(x[0], x[1], {.label_smoothing = 0.2}))},
      {"cross_entropy_weighted", OP(weighted_entropy(x, Reduction::mean, 0))},
      {"cross_entropy_both_mean", OP(weighted_entropy(x, Reduction::mean, 0.2))},
      {"cross_entropy_both_none", OP(weighted_entropy(x, Reduction::none, 0.2))},
      {"linear_cross_entropy_smoothed_mean", OP(smoothed_head(x, Reduction::mean))},
      {"linear_cross_entropy_smoothed_none", OP(smoothed_head(x, Reduction::none))},
  };
}

}  // namespace halftape
