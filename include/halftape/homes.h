#pragma once

#include <halftape/memory.h>
#include <halftape/nn/module.h>

#include <cstddef>

// Where an array waits between its uses. The same kernels run on the same device, so no home changes a bit.

#pragma GCC visibility push(default)
namespace halftape {

/// A tensor's values keep their handles, views and ties wherever they wait. `Home::host` is for tensors on a
/// GPU. One whose address has been handed out, by `data_ptr()`, DLPack or `from_blob`, stays on its device.
void set_home(const Tensor& tensor, Home home);
Home home_of(const Tensor& tensor);
/// For a parameter: the homes of its gradient and of its optimiser state, present and to come.
void set_gradient_home(const Tensor& parameter, Home home);
void set_state_home(const Tensor& parameter, Home home);

/// Gives this thread so many bytes of the device through which waiting arrays pass. With twice what any
/// kernel reads, copies overlap with compute. With none, each copy takes memory from the pool and comes
/// between two kernels.
void set_staging_bytes(Device device, std::size_t bytes);

/// The shares, from 0 to 1 by bytes and evenly spread, of a model's arrays that wait away from its device.
/// Vectors and other small arrays always stay.
struct Homes {
  double frozen = 0;
  double state = 0;
  double gradients = 0;
  double weights = 0;
  /// Of the frozen ones. The others can only wait on the host.
  Home frozen_home = Home::host;
  std::size_t staging_bytes = 0;

  bool any() const { return frozen > 0 || state > 0 || gradients > 0 || weights > 0; }
  bool operator==(const Homes&) const = default;
};

/// Moves what must move, and brings back the rest.
void apply_homes(nn::Module& model, const Homes& homes);

namespace detail {
/// As `empty`, but it takes no memory if the model that is being built is to wait elsewhere.
Tensor empty_weight(const Shape& shape, DType dtype, Device device);
}  // namespace detail

}  // namespace halftape
#pragma GCC visibility pop
