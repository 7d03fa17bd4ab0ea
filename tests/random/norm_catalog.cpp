#include "random/drawing.h"

namespace halftape::programs {
namespace {

Argument maybe_per_channel(Draft& d, Value x) {
  return d.one_in(4) ? Argument() : d.shaped({d.shape(x)[1]}, d.one_in(2) ? d.dtype(x) : d.floating_type());
}

/// `sets` has a row for each mean and variance. With a tiny eps, one with no variance is all but a pole.
double eps_for_sets(const Tensor& sets) {
  return everywhere(mean(pow(sets - mean(sets, 1, true), 2), 1) > 0.11) ? 1e-5 : 0.1;
}

/// A running mean and variance that get no gradient.
std::array<Value, 2> running_statistics(Draft& d, Value x) {
  const Shape shape{d.shape(x)[1]};
  const DType dtype = d.floating_type();
  return {d.leaf(shape, dtype, false, [&] { return d.between(-4, 4) / 4.0; }),
          d.leaf(shape, dtype, false, [&] { return d.between(2, 8) / 4.0; })};
}

Arguments draw_batch_norm_in_training(Draft& d) {
  Value x = d.pick({.min_rank = 2});
  const Shape shape = d.shape(x);
  if (shape.numel() > 0 && shape.numel() == shape[1]) x = d.fresh({3, shape[1]}, d.dtype(x));
  const auto [running_mean, running_var] = running_statistics(d, x);
  const double eps = eps_for_sets(flatten(transpose(d.wide(x), 0, 1), 1));
  return {x, running_mean, running_var, maybe_per_channel(d, x), maybe_per_channel(d, x), eps};
}

/// It moves copies of the running statistics, since other steps may read those values too.
Tensors call_batch_norm_in_training(const Call& c) {
  return {batch_norm(c[0], c[1].clone(), c[2].clone(), c[3], c[4], {.training = true, .eps = c.real(5)})};
}

Arguments draw_batch_norm_in_evaluation(Draft& d) {
  const Value x = d.pick({.min_rank = 2});
  const auto [running_mean, running_var] = running_statistics(d, x);
  return {
      x, running_mean, running_var, maybe_per_channel(d, x), maybe_per_channel(d, x), d.among({1e-5, 0.1})};
}

Arguments draw_group_norm(Draft& d) {
  const Value x = d.pick({.min_rank = 2});
  const Shape shape = d.shape(x);
  int groups = d.between(1, std::max<std::int64_t>(shape[1], 1));
  while (shape[1] % groups != 0) --groups;
  const std::int64_t set_size = part_of(shape, 1, shape.size()).numel() / groups;
  const double eps = eps_for_sets(reshape(d.wide(x), {shape[0] * groups, set_size}));
  return {x, groups, maybe_per_channel(d, x), maybe_per_channel(d, x), eps, maybe_type(d)};
}

}  // namespace

std::vector<CatalogOp> norm_ops() {
  return {
      {"batch_norm_in_training", draw_batch_norm_in_training, call_batch_norm_in_training},
      {"batch_norm_in_evaluation", draw_batch_norm_in_evaluation,
       HT_CALL(batch_norm(c[0], c[1], c[2], c[3], c[4], {.eps = c.real(5)}))},
      {"group_norm", draw_group_norm,
       HT_CALL(group_norm(c[0], c.integer(1), c[2], c[3], {c.real(4), c.dtype(5)}))},
  };
}

}  // namespace halftape::programs
