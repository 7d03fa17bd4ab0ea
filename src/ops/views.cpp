#include <halftape/ops.h>

#include <algorithm>
#include <bitset>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/op.h"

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

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  return Op("reshape", {x})
      .finish(arrays::reshape(array_of(x), infer_size(x.shape(), shape)), [](Backward& pass) {
        pass.grad() = arrays::reshape(pass.grad(), pass.input(0).shape);
        pass.give(0, std::move(pass.grad()));
      });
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
  a = wrap_dim("transpose", a, x.dim());
  b = wrap_dim("transpose", b, x.dim());
  return Op("transpose", {x}).finish(array_of(x).transposed(a, b), [a, b](Backward& pass) {
    pass.give(0, pass.grad().transposed(a, b));
  });
}

Tensor permute(const Tensor& x, const Dims& order) {
  Dims inverse = x.shape();
  std::bitset<max_rank> seen;
  for (int i = 0; i < order.size(); ++i) {
    const int dim = wrap_dim("permute", order[i], x.dim());
    inverse[dim] = i;
    seen.set(dim);
  }
  check(order.size() == x.dim() && static_cast<int>(seen.count()) == x.dim(),
        "permute: expected each dimension of ", x.shape(), " once, got ", order);
  return Op("permute", {x}).finish(array_of(x).permuted(order), [inverse](Backward& pass) {
    pass.give(0, pass.grad().permuted(inverse));
  });
}

Tensor slice(const Tensor& x, int dim, std::int64_t begin, std::int64_t end, std::int64_t step) {
  check(step > 0, "slice: expected a positive step, got ", step);
  dim = wrap_dim("slice", dim, x.dim());
  const std::int64_t size = x.size(dim);
  const auto bound = [&](std::int64_t index) {
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const auto window = [dim, first = bound(begin), last = bound(end), step](const Array& whole) {
    return whole.sliced(dim, first, last, step);
  };
  return Op("slice", {x}).finish(window(array_of(x)), [window](Backward& pass) {
    const TensorMeta& meta = pass.input(0);
    Array whole = arrays::full(meta.shape, 0, meta.dtype, meta.device, pass.category(0));
    arrays::copy(window(whole), pass.grad());
    pass.give(0, std::move(whole));
  });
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

Tensor cat(const Tensors& tensors, int dim) {
  check(!tensors.empty(), "cat: expected at least one tensor");
  const Tensor& first = tensors[0];
  dim = wrap_dim("cat", dim, first.dim());
  DType dtype = first.dtype();
  std::vector<std::int64_t> starts{0};
  for (const Tensor& tensor : tensors) {
    Shape others = tensor.shape();
    if (tensor.dim() == first.dim()) others[dim] = first.size(dim);
    check(others == first.shape(), "cat: shapes may differ only in dimension ", dim, ", got ", first.shape(),
          " and ", tensor.shape());
    check(tensor.device() == first.device(), "cat: expected all tensors on one device, got ", first.device(),
          " and ", tensor.device());
    dtype = promote_types(dtype, tensor.dtype());
    starts.push_back(starts.back() + tensor.size(dim));
  }

  Op op = Op::over("cat", tensors);
  op.depends_on(dim);
  Shape shape = first.shape();
  shape[dim] = starts.back();
  Array out = Array::empty(shape, dtype, first.device());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    arrays::copy(out.sliced(dim, starts[i], starts[i + 1]), array_of(tensors[i]));
  }
  return op.finish(std::move(out), [dim, starts](Backward& pass) {
    for (int i = 0; i + 1 < std::ssize(starts); ++i)
      pass.give(i, pass.grad().sliced(dim, starts[i], starts[i + 1]));
  });
}

}  // namespace halftape
