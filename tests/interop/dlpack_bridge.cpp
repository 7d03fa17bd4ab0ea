// halftape's side of dlpack_peers.py, which builds it against PyTorch's copy of the DLPack header.

#include <ATen/dlpack.h>
#include <halftape/halftape.h>

#include <iostream>

namespace ht = halftape;

namespace {

template <class Managed>
Managed* pass_through(Managed* managed, bool add) try {
  const ht::Tensor tensor = ht::from_dlpack(managed);
  return ht::to_dlpack<Managed>(add ? tensor + tensor : tensor);
} catch (const ht::Error& error) {
  std::cout << error.what() << std::endl;
  return nullptr;
}

}  // namespace

/// Takes a tensor, and hands back the same or its sum with itself. Null if it is refused.
extern "C" void* through_halftape(void* managed, bool versioned, bool add) {
  if (versioned) return pass_through(static_cast<DLManagedTensorVersioned*>(managed), add);
  return pass_through(static_cast<DLManagedTensor*>(managed), add);
}

extern "C" std::size_t live_bytes() { return ht::memory_stats(ht::Device::cpu()).live_bytes; }
