#pragma once

#include <halftape/error.h>
#include <halftape/tensor.h>

#include <cstdint>
#include <functional>
#include <optional>

// These are templates over the structs of your own <dlpack/dlpack.h>, so that any version of it will do.
struct DLManagedTensor;

#pragma GCC visibility push(default)
namespace halftape {
namespace detail {

/// A `DLTensor`, with DLPack's numbers for the device and the type.
struct DLPackView {
  void* data;
  int device_type;
  int device_id;
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;
  int ndim;
  const std::int64_t* shape;
  const std::int64_t* strides;
  std::uint64_t byte_offset = 0;
  std::uint32_t major_version = 1;
  bool read_only = false;
};

/// The view points into `tensor`.
DLPackView lend_dlpack(const Tensor& tensor, const std::optional<Stream>& consumer);
Tensor adopt_dlpack(const DLPackView& view, std::function<void(void*)> deleter);

template <class Managed>
concept VersionedDLPack = requires(Managed managed) {
  managed.version.major;
};

}  // namespace detail

/// Shares `tensor`'s memory, off the tape, as a `DLManagedTensor` or a `DLManagedTensorVersioned`, until its
/// `deleter` is called. Name the stream of a `consumer` that is not on the current one: it waits for the
/// values, and the memory is not reused before it has finished.
template <class Managed = DLManagedTensor>
[[nodiscard]] Managed* to_dlpack(const Tensor& tensor, const std::optional<Stream>& consumer = {}) {
  struct Loan {
    Tensor tensor;
    Managed managed = {};
  };
  const Tensor shared = tensor.detach();
  const detail::DLPackView view = detail::lend_dlpack(shared, consumer);
  auto* loan = new Loan{shared};
  auto& out = loan->managed.dl_tensor;
  out.data = view.data;
  out.device = {static_cast<decltype(out.device.device_type)>(view.device_type), view.device_id};
  out.dtype = {view.code, view.bits, view.lanes};
  out.ndim = view.ndim;
  out.shape = const_cast<std::int64_t*>(view.shape);
  out.strides = const_cast<std::int64_t*>(view.strides);
  if constexpr (detail::VersionedDLPack<Managed>) loan->managed.version = {1, 0};
  loan->managed.manager_ctx = loan;
  loan->managed.deleter = [](Managed* self) { delete static_cast<Loan*>(self->manager_ctx); };
  return &loan->managed;
}

/// Takes over a `DLManagedTensor` or a `DLManagedTensorVersioned` with no copy, unless it is read-only, and
/// calls its `deleter` when the last tensor that shares the memory is gone. If this throws, it is still
/// yours.
template <class Managed>
Tensor from_dlpack(Managed* managed) {
  if (managed == nullptr) throw Error("from_dlpack: expected a managed tensor, got a null pointer");
  const auto& in = managed->dl_tensor;
  detail::DLPackView view{.data = in.data,
                          .device_type = in.device.device_type,
                          .device_id = in.device.device_id,
                          .code = in.dtype.code,
                          .bits = in.dtype.bits,
                          .lanes = in.dtype.lanes,
                          .ndim = in.ndim,
                          .shape = in.shape,
                          .strides = in.strides,
                          .byte_offset = in.byte_offset};
  if constexpr (detail::VersionedDLPack<Managed>) {
    view.major_version = managed->version.major;
    view.read_only = (managed->flags & 1) != 0;  // DLPACK_FLAG_BITMASK_READ_ONLY
  }
  return detail::adopt_dlpack(view, [managed](void*) {
    if (managed->deleter != nullptr) managed->deleter(managed);
  });
}

}  // namespace halftape
#pragma GCC visibility pop
