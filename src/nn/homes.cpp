#include <halftape/factories.h>
#include <halftape/homes.h>

#include <algorithm>
#include <set>

#include "autograd/node.h"
#include "core/check.h"
#include "core/lasting.h"
#include "nn/homes.h"

namespace halftape {
namespace {

void move_storage(const std::shared_ptr<Storage>& storage, Home home) {
  if (storage) Array(storage, {0}, {1}, DType::u8).move_to(home);
}

Leaf& trained_leaf(const char* op, const Tensor& parameter, Home home) {
  check(parameter.impl().leaf() != nullptr, op, ": expected a parameter");
  check(home == Home::device || (home == Home::host && parameter.device().is_cuda()), op,
        ": expected its device, or for a parameter on a GPU the host");
  return leaf_to_change(parameter.impl().edge.node);
}

/// Copying a vector would cost a wait, and save next to nothing.
bool is_worth_moving(const Tensor& tensor) {
  const Storage& storage = array_of(tensor).storage();
  const Leaf* leaf = tensor.impl().leaf();
  return !storage.is_fixed() && (leaf == nullptr || !leaf->shared_by_ranks) &&
         storage.size() >= (tensor.dim() >= 2 ? BornAway::least_bytes : 256 * KiB);
}

/// Chooses that share of the bytes that pass it, evenly.
struct Spreader {
  bool takes(const Tensor& tensor) {
    if (!is_worth_moving(tensor)) return false;
    const auto bytes = static_cast<double>(tensor.nbytes());
    owed += share * bytes;
    if (owed <= 0) return false;
    owed -= bytes;
    return true;
  }

  double share;
  double owed = 0;
};

/// One for each storage. Those in shards stay there.
Tensors lasting_tensors(const nn::Module& model) {
  Tensors tensors = model.parameters();
  std::ranges::copy(model.buffers(), std::back_inserter(tensors));
  std::set<const Storage*> seen;
  std::erase_if(tensors, [&](const Tensor& tensor) {
    return array_of(tensor).is_in_shards() || !seen.insert(&array_of(tensor).storage()).second;
  });
  return tensors;
}

std::size_t state_bytes(const Tensor& parameter) {
  std::size_t bytes = 0;
  for (const auto& weak : parameter.impl().leaf()->state) {
    if (const auto storage = weak.lock()) bytes += storage->size();
  }
  return bytes;
}

}  // namespace

void set_home(const Tensor& tensor, Home home) { array_of(tensor).move_to(home); }
Home home_of(const Tensor& tensor) { return array_of(tensor).storage().home(); }
void set_staging_bytes(Device device, std::size_t bytes) { set_visit_ring(device, bytes); }

void set_gradient_home(const Tensor& parameter, Home home) {
  Leaf& leaf = trained_leaf("set_gradient_home", parameter, home);
  if (leaf.grad.defined()) leaf.grad.move_to(home);
  if (std::exchange(leaf.gradient_home, home) != home) switches_revision().advance();
}

void set_state_home(const Tensor& parameter, Home home) {
  Leaf& leaf = trained_leaf("set_state_home", parameter, home);
  leaf.state_home = home;
  for (const auto& weak : leaf.state) {
    if (const auto storage = weak.lock(); storage && storage->size() >= BornAway::least_bytes)
      move_storage(storage, home);
  }
}

void apply_homes(nn::Module& model, const Homes& homes) {
  for (const double share : {homes.frozen, homes.state, homes.gradients, homes.weights})
    check(share >= 0 && share <= 1, "apply_homes: expected shares from 0 to 1, got ", share);
  const Tensors tensors = lasting_tensors(model);
  // What leaves goes first, to make room for what comes back.
  for (const bool leaving : {true, false}) {
    if (!leaving && !tensors.empty()) empty_cache(tensors.front().device());
    Spreader frozen{homes.frozen}, state{homes.state}, gradients{homes.gradients}, weights{homes.weights};
    for (const Tensor& tensor : tensors) {
      const auto settle = [&](Spreader& spreader, void (*set)(const Tensor&, Home), Home away) {
        if (spreader.takes(tensor) == leaving) set(tensor, leaving ? away : Home::device);
      };
      if (!tensor.requires_grad()) {
        settle(frozen, set_home, homes.frozen_home);
        continue;
      }
      settle(weights, set_home, Home::host);
      settle(gradients, set_gradient_home, Home::host);
      settle(state, set_state_home, Home::host);
    }
  }
  if (!tensors.empty()) set_staging_bytes(tensors.front().device(), homes.staging_bytes);
}

MovableBytes movable_bytes(const nn::Module& model) {
  MovableBytes bytes;
  for (const Tensor& tensor : lasting_tensors(model)) {
    if (!is_worth_moving(tensor)) continue;
    (tensor.requires_grad() ? bytes.trained : bytes.frozen) += tensor.nbytes();
    if (tensor.requires_grad()) bytes.state += state_bytes(tensor);
  }
  return bytes;
}

void note_state_of(const Tensor& parameter, const Array& state) {
  const Leaf* leaf = parameter.impl().leaf();
  const auto is_it = [&](const std::weak_ptr<Storage>& known) {
    return known.lock() == state.shared_storage();
  };
  if (leaf == nullptr || std::ranges::any_of(leaf->state, is_it)) return;
  auto& known = leaf_to_change(parameter.impl().edge.node).state;
  std::erase_if(known, [](const std::weak_ptr<Storage>& storage) { return storage.expired(); });
  known.push_back(state.shared_storage());
}

Tensor detail::empty_weight(const Shape& shape, DType dtype, Device device) {
  const Array array = Array::empty(shape, dtype, device, MemoryCategory::weights);
  array.storage().extend_lineage(array.storage().id());
  return make_tensor(array);
}

}  // namespace halftape
