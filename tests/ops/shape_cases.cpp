#include "ops/op_cases.h"

namespace halftape {
namespace {

Tensor weighted_pieces(Tensors pieces) {
  for (std::int64_t i = 0; i < std::ssize(pieces); ++i) pieces[i] = (i + 1) * flatten(pieces[i]);
  return cat(pieces);
}

Tensor slices_of_views(const Tensor& x) {
  Tensors pieces;
  for (const int t : {0, 2, 0})
    pieces.push_back(select(reshape(select(transpose(x, 0, 1), 0, t), {2, 2}), 0, 1));
  return weighted_pieces(pieces);
}

}  // namespace

std::vector<OpCase> shape_cases() {
  return {
      {"select", OP(select(x[0], 1, -2) * select(x[0], 1, 0))},
      {"split", OP(weighted_pieces(split(x[0], 3, -1)))},
      {"split_sizes", OP(weighted_pieces(split(x[0], {1, 0, 4})))},
      {"chunk", OP(weighted_pieces(chunk(x[0], 4, 1)))},
      {"unbind", OP(weighted_pieces(unbind(x[0], 1)))},
      {"stack", OP(stack({x[0], x[1], x[0]}, -2))},
      {"slices_of_views", OP(slices_of_views(x[0]))},
  };
}

}  // namespace halftape
