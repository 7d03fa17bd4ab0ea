#include "autograd/backward.h"

#include <utility>

#include "autograd/engine.h"
#include "backend/arrays.h"

namespace halftape {

bool Backward::needs(int input) const { return engine_.wants(node_.inputs[input]); }

MemoryCategory Backward::category(int input) const {
  return node_.inputs[input].node->leaf ? MemoryCategory::gradients : MemoryCategory::activations;
}

Array Backward::saved(int index) {
  std::shared_ptr<SavedTensor>& slot = node_.saved[index];
  if (!slot) return {};
  Array value = slot->get(node_.name);
  if (!engine_.retains_graph()) slot.reset();
  return value;
}

Array Backward::take_grad_as(DType dtype) {
  return rounded_.defined() && rounded_.dtype() == dtype ? std::exchange(rounded_, {})
                                                         : arrays::cast(grad(), dtype);
}

Array Backward::take_pending(int input) { return engine_.take_pending(node_.inputs[input]); }
Array Backward::gradient_so_far(int input) const { return engine_.gradient_so_far(node_.inputs[input]); }

void Backward::give(int input, Array gradient, Array rounded) {
  if (!needs(input)) return;
  const TensorMeta& meta = this->input(input);
  if (gradient.shape() != meta.shape || gradient.dtype() != meta.dtype) {
    gradient = arrays::sum_to(gradient, meta.shape, meta.dtype, category(input));
  }
  engine_.deliver(node_.inputs[input], std::move(gradient), std::move(rounded));
}

Array Backward::accumulator(int input, DType dtype) {
  const Node& target = *node_.inputs[input].node;
  if (!engine_.fills_directly(target)) return {};
  const Array& total = target.leaf->grad;
  if (!total.defined() || total.dtype() != dtype) return {};
  total.storage().mark_written();
  return total;
}

void Backward::add_into(int input, DType dtype, const std::function<void(const Array& total)>& add) {
  const TensorMeta& meta = this->input(input);
  const std::shared_ptr<Node>& target = node_.inputs[input].node;
  const Leaf* leaf = target->leaf.get();
  if (engine_.fills_directly(*target) && leaf->sharding) sharded_gradient(leaf_to_change(target), meta);
  if (const Array total = accumulator(input, dtype); total.defined()) return add(total);
  Array total;
  {
    const BornAway at_home(leaf != nullptr ? leaf->gradient_home : Home::device, MemoryCategory::gradients,
                           meta.device);
    total = arrays::full(meta.shape, 0, dtype, meta.device, category(input));
  }
  add(total);
  give(input, std::move(total));
}

}  // namespace halftape
