#include "ops/op_cases.h"

namespace halftape {

std::vector<OpCase> index_cases() {
  return {
      {"gather", OP(gather(x[0], 1, x[1]))},
      {"gather_first", OP(gather(x[0], 0, x[1]))},
      {"index_select", OP(index_select(x[0], 1, x[1]))},
      {"scatter_add", OP(scatter_add(x[0], -1, x[1], x[2]))},
      {"scatter_add_rows", OP(scatter_add(x[0], 0, expand(unsqueeze(x[1], 1), x[2].shape()), x[2]))},
      {"one_hot", OP(one_hot(x[0], 5))},
      {"masked_fill", OP(masked_fill(x[0], x[1], -1.5))},
      {"masked_fill_tensor", OP(masked_fill(x[0], x[1], x[2]))},
      {"topk", OP(topk(x[0], 3).values)},
      {"topk_smallest", OP(topk(x[0], 2, 0, false).values)},
      {"topk_indices", OP(topk(x[0], 4, 1).indices)},
      {"topk_ties", OP(topk(x[0], 4).values), false},
      {"cumsum", OP(cumsum(x[0], -1))},
      {"cumsum_columns", OP(cumsum(x[0], 1))},
      {"roll", OP(roll(x[0], {1, -6}, {0, -1}))},
      {"roll_flat", OP(roll(transpose(x[0], 0, 1), 2))},
      {"flip", OP(flip(x[0], {0, -1}))},
      {"tril", OP(tril(x[0]))},
      {"triu", OP(triu(x[0], -1))},
  };
}

}  // namespace halftape
