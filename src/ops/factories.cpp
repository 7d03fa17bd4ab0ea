#include <halftape/factories.h>

#include <algorithm>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "saving/checkpoint.h"

namespace halftape {
namespace {

/// Inside a checkpoint the replay will make the tensor again, so its lineage is a hash of how it was made.
Tensor new_leaf(Array array, bool requires_grad, std::uint64_t cause = 0) {
  array.storage().extend_lineage(in_checkpoint() ? cause : array.storage().id());
  const Tensor tensor = make_tensor(std::move(array));
  return requires_grad ? tensor.set_requires_grad() : tensor;
}

Tensor draw(std::string_view op, RandomSpec::Kind kind, const Shape& shape, const TensorOptions& options) {
  Array out = Array::empty(shape, options.dtype.value_or(DType::f32), options.device);
  require_floating(op, out.dtype());
  const RandomState random = draw_random();
  run(out.device(), RandomSpec{kind, {random}, {}, out.buffer(), out.numel()});
  return new_leaf(std::move(out), options.requires_grad, hash_all(op, random));
}

}  // namespace

Tensor empty(const Shape& shape, const TensorOptions& options) {
  return new_leaf(Array::empty(shape, options.dtype.value_or(DType::f32), options.device),
                  options.requires_grad);
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0.0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1.0, options); }

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  return new_leaf(arrays::full(shape, value, options.dtype.value_or(value.dtype()), options.device),
                  options.requires_grad, hash_of(value));
}

Tensor zeros_like(const Tensor& other) { return zeros(other.shape(), {other.dtype(), other.device()}); }
Tensor ones_like(const Tensor& other) { return ones(other.shape(), {other.dtype(), other.device()}); }

Tensor arange(std::int64_t count, const TensorOptions& options) {
  const Array out = Array::empty({count}, options.dtype.value_or(DType::i64), options.device);
  if (count > 0) run(out.device(), CountingSpec{out.buffer(), count});
  return new_leaf(out, options.requires_grad, hash_of(std::string_view("arange")));
}

Tensor rand(const Shape& shape, const TensorOptions& options) {
  return draw("rand", RandomSpec::Kind::uniform, shape, options);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  return draw("randn", RandomSpec::Kind::normal, shape, options);
}

Tensor detail::from_host(const void* values, std::size_t count, DType dtype, const Shape& shape,
                         const TensorOptions& options) {
  check(static_cast<std::int64_t>(count) == shape.numel(), "from_vector: shape ", shape, " takes ",
        shape.numel(), " values, got ", count);
  const Tensor borrowed = from_blob(const_cast<void*>(values), shape, {.dtype = dtype});
  const Array copy = arrays::clone(array_of(borrowed), options.dtype.value_or(dtype));
  return new_leaf(arrays::to_device(copy, options.device), options.requires_grad,
                  in_checkpoint() ? arrays::hash_of_values(array_of(borrowed)) : 0);
}

Tensor from_blob(void* data, const Shape& shape, BlobOptions options) {
  check(shape.numel() == 0 || data != nullptr, "from_blob: got a null pointer for shape ", shape);
  check(reinterpret_cast<std::uintptr_t>(data) % size_of(options.dtype) == 0, "from_blob: ", data,
        " is not aligned for ", options.dtype);
  const Strides strides = options.strides.value_or(row_major_strides(shape));
  check(strides.size() == shape.size() &&
            std::ranges::all_of(strides, [](std::int64_t stride) { return stride >= 0; }),
        "from_blob: expected a stride of 0 or more for each dimension of ", shape, ", got ", strides);
  if (options.device.is_cuda()) device_properties(options.device);  // Throws if there is no such device.
  auto storage = std::make_shared<Storage>(data, options.device, std::move(options.deleter));
  return new_leaf(Array(std::move(storage), shape, strides, options.dtype), false);
}

}  // namespace halftape
