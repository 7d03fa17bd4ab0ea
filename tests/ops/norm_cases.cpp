#include "ops/op_cases.h"

namespace halftape {
namespace {

Tensor batch_norm_by_running_statistics(const Tensors& x) {
  const Tensor counts = arange(3, {DType::f32, x[0].device()});
  return batch_norm(x[0], counts - 1, counts + 0.5, x[1], x[2]);
}

}  // namespace

std::vector<OpCase> norm_cases() {
  return {
      {"batch_norm", OP(batch_norm(x[0], {}, {}, x[1], x[2], {.training = true}))},
      {"batch_norm_plain", OP(batch_norm(x[0], {}, {}, {}, {}, {.training = true, .eps = 0.5}))},
      {"batch_norm_evaluation", batch_norm_by_running_statistics},
      {"group_norm", OP(group_norm(x[0], 2, x[1], x[2]))},
      {"group_norm_plain", OP(group_norm(x[0], 1, {}, {}, {.eps = 0.5}))},
  };
}

}  // namespace halftape
