#pragma once

#include <halftape/device.h>
#include <halftape/dtype.h>
#include <halftape/shape.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

class TensorOrScalar;
struct TensorImpl;

namespace detail {
extern std::atomic<int> threads_restoring_variables;
}

struct BackwardOptions {
  /// Keeps the saved tensors, so that the same graph can be walked again.
  bool retain_graph = false;
  /// Double backward is not supported: `true` is an error that says so.
  bool create_graph = false;
};

/// Dropping it leaves the hook in place.
class HookHandle {
 public:
  HookHandle() = default;
  explicit HookHandle(std::function<void()> remove) : remove_(std::move(remove)) {}

  void remove() const {
    if (remove_) remove_();
  }

 private:
  std::function<void()> remove_;
};

/// A cheap handle to a strided array and its place on the tape. Copies of a handle are the same tensor.
class Tensor {
 public:
  /// An undefined tensor, which stands for "none".
  Tensor() = default;
  explicit Tensor(std::shared_ptr<TensorImpl> impl) : impl_(std::move(impl)) {}
  Tensor(const Tensor& other) : impl_(other.impl_) {}
  Tensor(Tensor&& other) noexcept : impl_(other.impl_ ? std::move(other.to_change()) : nullptr) {}
  Tensor& operator=(const Tensor& other) {
    if (this != &other && impl_ != other.impl_) to_change() = std::shared_ptr(other.impl_);
    return *this;
  }
  Tensor& operator=(Tensor&& other) noexcept {
    Tensor taken(std::move(other));
    if (impl_ != taken.impl_) to_change().swap(taken.impl_);
    return *this;
  }
  ~Tensor() {
    if (is_remembered_) forget();
  }

  bool defined() const { return impl_ != nullptr; }
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

  const Shape& shape() const;
  /// In elements.
  const Strides& strides() const;
  int dim() const { return shape().size(); }
  /// A negative `dim` counts from the end, here and in every op.
  std::int64_t size(int dim) const;
  std::int64_t numel() const;
  std::size_t nbytes() const { return static_cast<std::size_t>(numel()) * size_of(dtype()); }
  DType dtype() const;
  Device device() const;
  bool is_contiguous() const;

  /// These are differentiable, and return this tensor when there is nothing to change.
  [[nodiscard]] Tensor to(DType dtype) const;
  [[nodiscard]] Tensor to(Device device) const;
  [[nodiscard]] Tensor contiguous() const;
  [[nodiscard]] Tensor clone() const;
  /// The same storage, off the tape.
  [[nodiscard]] Tensor detach() const;

  bool requires_grad() const;
  /// For floating tensors that no recorded op produced. Returns this tensor. After `false` it is frozen, and
  /// stays so when a module takes it.
  Tensor set_requires_grad(bool value = true) const;
  bool is_leaf() const;
  /// Undefined until a backward pass reaches this leaf.
  Tensor grad() const;
  /// An undefined `gradient` frees the present one.
  void set_grad(const Tensor& gradient) const;
  /// Adds to the `grad()` of every leaf that this tensor depends on. Only a single element needs no `seed`.
  void backward(BackwardOptions options = {}) const;
  void backward(const Tensor& seed, BackwardOptions options = {}) const;
  /// Each backward pass calls `hook` once, under `NoGrad`, with all of its gradient for this tensor. It
  /// returns a gradient to use instead, or nothing. A hook that captures this tensor, or one computed
  /// from it, keeps both until it is removed.
  HookHandle register_hook(std::function<Tensor(const Tensor&)> hook) const;
  template <class Fn, class = std::enable_if_t<std::is_void_v<std::invoke_result_t<Fn&, const Tensor&>>>>
  HookHandle register_hook(Fn hook) const {
    return register_hook([hook = std::move(hook)](const Tensor& gradient) mutable {
      hook(gradient);
      return Tensor();
    });
  }

  /// Writes in place are not recorded: where a tensor requires a gradient they need `NoGrad`.
  const Tensor& copy_(const Tensor& source) const;
  const Tensor& fill_(Scalar value) const;
  const Tensor& zero_() const { return fill_(0); }
  const Tensor& add_(const TensorOrScalar& other) const;
  const Tensor& sub_(const TensorOrScalar& other) const;
  const Tensor& mul_(const TensorOrScalar& other) const;
  const Tensor& div_(const TensorOrScalar& other) const;
  /// Moves each element `weight` of the way to `end`.
  const Tensor& lerp_(const Tensor& end, const TensorOrScalar& weight) const;

  /// The first element's address on `device()`. After writing through it, call `mark_modified`.
  void* data_ptr() const;
  /// Tells the version checks and the cast cache of a write that halftape did not make.
  void mark_modified() const;
  /// Keeps the memory from being reused before the work that `stream` has when it is freed.
  /// halftape's own ops do this themselves.
  void record_stream(const Stream& stream) const;

  /// Reading values converts them to `T` and waits for the device.
  template <class T>
  T item() const {
    T value{};
    read(&value, dtype_of<T>(), 1);
    return value;
  }

  template <class T>
  std::vector<T> to_vector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>> values(numel());
    read(values.data(), dtype_of<T>(), numel());
    if constexpr (std::is_same_v<T, bool>)
      return {values.begin(), values.end()};
    else
      return values;
  }

  /// For the library's own use. Throws if the tensor is undefined.
  TensorImpl& impl() const;

 private:
  void read(void* destination, DType dtype, std::int64_t count) const;

  // A dry run of a step puts back the variables that the step assigns.
  friend class RestoredVariables;
  std::shared_ptr<TensorImpl>& to_change() noexcept {
    if (detail::threads_restoring_variables.load(std::memory_order_relaxed) > 0) remember();
    return impl_;
  }
  void remember() noexcept;
  void forget() noexcept;

  std::shared_ptr<TensorImpl> impl_;
  bool is_remembered_ = false;
};

using Tensors = std::vector<Tensor>;

/// Prints the type, shape, device and the first few values.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

/// An argument of an elementwise op.
class TensorOrScalar {
 public:
  TensorOrScalar(Tensor tensor);
  TensorOrScalar(Scalar scalar) : scalar_(scalar) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  TensorOrScalar(T number) : scalar_(number) {}

  /// Undefined for a scalar.
  const Tensor& tensor() const { return tensor_; }
  Scalar scalar() const { return scalar_; }

 private:
  Tensor tensor_;
  Scalar scalar_;
};

}  // namespace halftape
#pragma GCC visibility pop
