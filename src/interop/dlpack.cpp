#include <halftape/dlpack.h>
#include <halftape/factories.h>

#include <algorithm>
#include <array>

#include "core/check.h"

namespace halftape {
namespace {

// The numbers are DLPack's ABI.
enum DLPackDevice : int { dl_cpu = 1, dl_cuda = 2, dl_cuda_host = 3, dl_cuda_managed = 13 };
enum DLPackCode : std::uint8_t { dl_int = 0, dl_uint = 1, dl_float = 2, dl_bfloat = 4, dl_bool = 6 };

struct DLPackType {
  DType dtype;
  DLPackCode code;
};

constexpr std::array<DLPackType, 8> dlpack_types{{{DType::boolean, dl_bool},
                                                  {DType::u8, dl_uint},
                                                  {DType::i32, dl_int},
                                                  {DType::i64, dl_int},
                                                  {DType::f16, dl_float},
                                                  {DType::bf16, dl_bfloat},
                                                  {DType::f32, dl_float},
                                                  {DType::f64, dl_float}}};

DType dtype_in(const detail::DLPackView& view) {
  const auto* found = std::ranges::find_if(dlpack_types, [&](const DLPackType& type) {
    return type.code == view.code && 8 * size_of(type.dtype) == view.bits && view.lanes == 1;
  });
  check(found != dlpack_types.end(),
        "from_dlpack: expected bool, u8, i32, i64, f16, bf16, f32 or f64, got type code ", int{view.code},
        " with ", int{view.bits}, " bits and ", view.lanes, " lanes");
  return found->dtype;
}

Device device_in(const detail::DLPackView& view) {
  if (view.device_type == dl_cpu || view.device_type == dl_cuda_host) return Device::cpu();
  check(view.device_type == dl_cuda || view.device_type == dl_cuda_managed,
        "from_dlpack: expected CPU or CUDA memory, got device type ", view.device_type);
  return Device::cuda(view.device_id);
}

std::optional<Strides> strides_in(const detail::DLPackView& view, const Shape& shape) {
  if (view.strides == nullptr || shape.numel() == 0) return std::nullopt;
  Strides strides(view.strides, view.strides + view.ndim);
  for (int i = 0; i < view.ndim; ++i) {
    if (shape[i] == 1 && strides[i] < 0) strides[i] = 1;  // Never used, so producers may put anything there.
    check(strides[i] >= 0, "from_dlpack: expected strides of 0 or more, got ", strides);
  }
  return strides;
}

}  // namespace

detail::DLPackView detail::lend_dlpack(const Tensor& tensor, const std::optional<Stream>& consumer) {
  const Device device = tensor.device();
  void* data = tensor.data_ptr();
  if (consumer) {
    check(consumer->device() == device, "to_dlpack: expected a stream on ", device, ", got one on ",
          consumer->device());
    consumer->wait(current_stream(device));
    tensor.record_stream(*consumer);
  }
  return {.data = tensor.numel() > 0 ? data : nullptr,
          .device_type = device.is_cpu() ? dl_cpu : dl_cuda,
          .device_id = device.is_cpu() ? 0 : device.index(),
          .code = std::ranges::find(dlpack_types, tensor.dtype(), &DLPackType::dtype)->code,
          .bits = static_cast<std::uint8_t>(8 * size_of(tensor.dtype())),
          .lanes = 1,
          .ndim = tensor.dim(),
          .shape = tensor.shape().begin(),
          .strides = tensor.strides().begin()};
}

Tensor detail::adopt_dlpack(const DLPackView& view, std::function<void(void*)> deleter) {
  check(view.major_version == 1, "from_dlpack: expected DLPack 1.x, got version ", view.major_version);
  check(view.ndim >= 0 && view.ndim <= max_rank, "from_dlpack: expected 0 to ", max_rank, " dimensions, got ",
        view.ndim);
  check(view.ndim == 0 || view.shape != nullptr, "from_dlpack: expected ", view.ndim,
        " sizes, got a null pointer");
  const Shape shape(view.shape, view.shape + view.ndim);
  BlobOptions options{dtype_in(view), device_in(view), strides_in(view, shape)};
  check(options.dtype != DType::f64 || options.device.is_cpu(),
        "from_dlpack: expected an f64 tensor to be on the CPU, got one on ", options.device);
  void* data = view.data != nullptr ? static_cast<std::byte*>(view.data) + view.byte_offset : nullptr;
  if (!view.read_only) {
    options.deleter = std::move(deleter);
    return from_blob(data, shape, std::move(options));
  }
  // Any tensor can be written in place.
  Tensor copy = from_blob(data, shape, options).clone();
  synchronize(options.device);
  deleter(data);
  return copy;
}

}  // namespace halftape
