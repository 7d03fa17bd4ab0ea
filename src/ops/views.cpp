#include <halftape/ops.h>

#include <algorithm>
#include <bitset>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/op.h"
#include "ops/view_gradient.h"

namespace halftape {
namespace {

Shape infer_size(const Shape& from, Shape to) {
  const std::int64_t* unknown = std::ranges::find(to, -1);
  const Shape asked = to;
  if (unknown != to.end()) {
    std::int64_t& size = to[static_cast<int>(unknown - to.begin())];
    size = 1;
    check(std::ranges::find(to, -1) == to.end() && to.numel() > 0, "reshape: cannot work out the -1 in ",
          asked);
    size = from.numel() / to.numel();
  }
  check(to.numel() == from.numel(), "reshape: ", from, " has ", from.numel(), " elements, which do not make ",
        asked);
  return to;
}

Tensor strided_view(std::string_view name, const Tensor& x, const ViewGradient& view) {
  return Op(name, {x}).finish(view.view_of(array_of(x)).value(), view);
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  const ViewGradient view{ViewGradient::Kind::reshape, infer_size(x.shape(), shape)};
  return Op("reshape", {x}).finish(arrays::reshape(array_of(x), view.numbers), view);
}

Tensor squeeze(const Tensor& x, int dim) {
  // As in PyTorch, a tensor with no dimensions takes 0 and -1, here and in `transpose` and `softmax`.
  if (x.dim() == 0) return squeeze(unsqueeze(x, 0), dim);
  Shape shape = x.shape();
  dim = wrap_dim("squeeze", dim, x.dim());
  if (shape[dim] == 1) shape.erase(dim);
  return reshape(x, shape);
}

Tensor unsqueeze(const Tensor& x, int dim) {
  Shape shape = x.shape();
  shape.insert(wrap_dim("unsqueeze", dim, x.dim() + 1), 1);
  return reshape(x, shape);
}

Tensor flatten(const Tensor& x, int start_dim, int end_dim) {
  if (x.dim() == 0) return reshape(x, {1});
  const int begin = wrap_dim("flatten", start_dim, x.dim());
  const int end = wrap_dim("flatten", end_dim, x.dim()) + 1;
  check(begin < end, "flatten: expected start_dim no later than end_dim, got ", start_dim, " and ", end_dim);
  Shape shape = sub_shape(x.shape(), 0, begin);
  shape.push_back(sub_shape(x.shape(), begin, end).numel());
  return reshape(x, concat_shapes(shape, sub_shape(x.shape(), end, x.dim())));
}

Tensor transpose(const Tensor& x, int a, int b) {
  if (x.dim() == 0) return squeeze(transpose(unsqueeze(x, 0), a, b), 0);
  Dims order;
  for (int dim = 0; dim < x.dim(); ++dim) order.push_back(dim);
  std::swap(order[wrap_dim("transpose", a, x.dim())], order[wrap_dim("transpose", b, x.dim())]);
  return strided_view("transpose", x, {ViewGradient::Kind::permute, order});
}

Tensor permute(const Tensor& x, const Dims& order) {
  Dims wrapped = order;
  std::bitset<max_rank> seen;
  for (int i = 0; i < order.size(); ++i) {
    const int dim = wrap_dim("permute", order[i], x.dim());
    wrapped[i] = dim;
    seen.set(dim);
  }
  check(order.size() == x.dim() && static_cast<int>(seen.count()) == x.dim(),
        "permute: expected each dimension of ", x.shape(), " once, got ", order);
  return strided_view("permute", x, {ViewGradient::Kind::permute, wrapped});
}

Tensor slice(const Tensor& x, int dim, std::int64_t begin, std::int64_t end, std::int64_t step) {
  check(step > 0, "slice: expected a positive step, got ", step);
  dim = wrap_dim("slice", dim, x.dim());
  const std::int64_t size = x.size(dim);
  const auto bound = [&](std::int64_t index) {
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  };
  return strided_view("slice", x, {ViewGradient::Kind::slice, {dim, bound(begin), bound(end), step}});
}

Tensor select(const Tensor& x, int dim, std::int64_t index) {
  const std::int64_t size = x.size(wrap_dim("select", dim, x.dim()));
  check(index >= -size && index < size, "select: index ", index, " is out of range for dimension ", dim,
        " of ", x.shape());
  const std::int64_t first = index < 0 ? index + size : index;
  return squeeze(slice(x, dim, first, first + 1), dim);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  Shape target = shape;
  for (int i = 1; i <= std::min(x.dim(), shape.size()); ++i) {
    if (shape[shape.size() - i] == -1) target[shape.size() - i] = x.size(-i);
  }
  check(broadcasts_to(x.shape(), target) && target.numel() >= 0, "expand: ", x.shape(),
        " does not broadcast to ", shape);
  return Op("expand", {x}).finish(array_of(x).expanded(target), [](Backward& pass) {
    pass.give(0, std::move(pass.grad()));
  });
}

}  // namespace halftape
