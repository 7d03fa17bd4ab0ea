#include "ops/view_gradient.h"

#include <span>
#include <vector>

#include "autograd/engine.h"
#include "backend/arrays.h"

namespace halftape {
namespace {

const ViewGradient* view_in(const Node& node) { return node.gradient.target<ViewGradient>(); }

/// A view on the way from a slice to its base.
struct ViewStep {
  const ViewGradient* view;
  const Edge* base;
};

std::optional<Array> view_along(std::span<const ViewStep> path, const Array& base) {
  std::optional<Array> view = base;
  for (auto step = path.rbegin(); view && step != path.rend(); ++step) view = step->view->view_of(*view);
  return view;
}

/// From the slice to the farthest base in whose contiguous gradient it is still a view.
std::vector<ViewStep> path_to_base(const ViewGradient& slice, Backward& pass) {
  std::vector<ViewStep> path{{&slice, &pass.node().inputs[0]}};
  for (const Node* node = path.back().base->node.get(); view_in(*node) && pass.engine().may_bypass(*node);
       node = path.back().base->node.get())
    path.push_back({view_in(*node), &node->inputs[0]});

  const auto is_view = [&] {
    const Shape& shape = path.back().base->meta().shape;
    const Array unread(pass.grad().shared_storage(), shape, row_major_strides(shape), DType::u8);
    return view_along(path, unread).has_value();
  };
  while (path.size() > 1 && !is_view()) path.pop_back();
  return path;
}

void add_slice_to_base(const ViewGradient& slice, Backward& pass) {
  const std::vector<ViewStep> path = path_to_base(slice, pass);
  const Edge& base = *path.back().base;
  if (const Array total = pass.engine().gradient_to_change(base); total.defined()) {
    const Array part = view_along(path, total).value();
    return arrays::map_into(part, fn::Add{}, {part, pass.grad()});
  }
  const TensorMeta& meta = base.meta();
  Array whole = arrays::full(meta.shape, 0, meta.dtype, meta.device,
                             base.node->leaf ? MemoryCategory::gradients : MemoryCategory::activations);
  arrays::copy(view_along(path, whole).value(), pass.grad());
  pass.engine().deliver(base, std::move(whole));
}

}  // namespace

std::optional<Array> ViewGradient::view_of(const Array& base) const {
  if (kind == Kind::reshape) return base.try_reshape(numbers);
  if (kind == Kind::permute) return base.permuted(numbers);
  return base.sliced(static_cast<int>(numbers[0]), numbers[1], numbers[2], numbers[3]);
}

void ViewGradient::operator()(Backward& pass) const {
  if (kind == Kind::slice) return add_slice_to_base(*this, pass);
  if (kind == Kind::reshape) {
    pass.grad() = arrays::reshape(pass.grad(), pass.input(0).shape);
    return pass.give(0, std::move(pass.grad()));
  }
  Dims inverse = numbers;
  for (int i = 0; i < numbers.size(); ++i) inverse[static_cast<int>(numbers[i])] = i;
  pass.give(0, pass.grad().permuted(inverse));
}

}  // namespace halftape
