#include <halftape/tensor.h>

#include <utility>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/lasting.h"

namespace halftape {

TensorImpl& Tensor::impl() const {
  check(defined(),
        "expected a tensor, got an undefined one (such as the grad() of a leaf that backward never reached, "
        "or a variable that was first set to a tensor made in a dry run)");
  return *impl_;
}

const Shape& Tensor::shape() const { return impl().array.shape(); }
const Strides& Tensor::strides() const { return impl().array.strides(); }
std::int64_t Tensor::size(int dim) const { return shape()[wrap_dim("size", dim, this->dim())]; }
std::int64_t Tensor::numel() const { return impl().array.numel(); }
DType Tensor::dtype() const { return impl().array.dtype(); }
Device Tensor::device() const { return impl().array.device(); }
bool Tensor::is_contiguous() const { return impl().array.is_contiguous(); }
void* Tensor::data_ptr() const {
  check(dry_state == nullptr,
        "data_ptr: a dry run has no memory to point to; skip this code when is_dry_run()");
  const Array& array = impl().array;
  if (array.is_away()) array.move_to(Home::device);
  array.storage().fix();
  return array.buffer().data;
}

void Tensor::mark_modified() const { impl().array.storage().mark_written(); }

void Tensor::record_stream(const Stream& stream) const {
  if (device().is_cuda()) impl().array.storage().record_stream(stream);
}

Tensor Tensor::detach() const { return make_tensor(impl().array); }
bool Tensor::requires_grad() const { return impl().edge.requires_grad(); }
bool Tensor::is_leaf() const { return !impl().edge.node || impl().leaf() != nullptr; }

Tensor Tensor::set_requires_grad(bool value) const {
  // A tensor that is frozen gets a leaf too, which tells it from one that nobody has decided about.
  const bool decided = impl().edge.node || !is_floating(dtype());
  if (value == requires_grad() && decided) return *this;
  check(is_leaf(), "set_requires_grad: this tensor is the result of a recorded op; use detach()");
  check(is_floating(dtype()), "set_requires_grad: expected a floating tensor, got ", dtype());
  Edge& edge = impl().edge;
  if (!edge.node) {
    edge.node = std::make_shared<Node>("leaf");
    edge.node->leaf = std::make_unique<Leaf>();
    note_created(edge.node->leaf.get());
    edge.node->outputs.push_back(TensorMeta::of(impl().array));
  }
  leaf_to_change(edge.node).requires_grad = value;
  return *this;
}

Tensor Tensor::grad() const {
  const Leaf* leaf = impl().leaf();
  return leaf != nullptr ? make_tensor(leaf->grad) : Tensor();
}

void Tensor::set_grad(const Tensor& gradient) const {
  Leaf* leaf = impl().leaf() != nullptr ? &leaf_to_change(impl().edge.node) : nullptr;
  if (gradient.defined()) {
    check(leaf != nullptr, "set_grad: expected a leaf that requires a gradient");
    check(gradient.shape() == shape() && gradient.dtype() == dtype() && gradient.device() == device(),
          "set_grad: expected ", dtype(), ' ', shape(), " on ", device(), ", got ", gradient.dtype(), ' ',
          gradient.shape(), " on ", gradient.device());
    if (leaf->sharding) {
      leaf->grad = {};
      return arrays::copy(sharded_gradient(*leaf, TensorMeta::of(impl().array)), array_of(gradient));
    }
    leaf->grad = arrays::contiguous(array_of(gradient));
    leaf->grad.storage().set_category(MemoryCategory::gradients);
  } else if (leaf != nullptr) {
    leaf->grad = {};
  }
}

void Tensor::read(void* destination, DType dtype, std::int64_t count) const {
  check(dry_state == nullptr, "a dry run computes no values, but this code reads those of a ", shape(),
        " tensor; skip it when is_dry_run()");
  check(numel() == count, "item: expected one element, got shape ", shape());
  const Array out(std::make_shared<Storage>(destination, Device::cpu(), nullptr), shape(),
                  row_major_strides(shape()), dtype);
  arrays::copy(out, arrays::to_device(impl().array, Device::cpu(), MemoryCategory::workspace));
}

TensorOrScalar::TensorOrScalar(Tensor tensor) : tensor_(std::move(tensor)) {
  tensor_.impl();  // An undefined tensor would otherwise pass for the scalar 0.
}

}  // namespace halftape
