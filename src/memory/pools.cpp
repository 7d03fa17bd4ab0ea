#include <halftape/memory.h>

#include "core/check.h"
#include "core/dry.h"
#include "memory/pool.h"
#include "memory/resources.h"

// Which pool a device has, and the public calls that go to it.

namespace halftape {
namespace {

using Pools = PerDevice<std::shared_ptr<Pool>>;

/// Never destroyed: a static tensor may be freed after every other static. So the pointers own nothing, and
/// copying one counts no reference.
const Pools* make_pools(std::shared_ptr<MemoryResource> (*resource_for)(Device)) {
  auto* all = new Pools;
  for (int index = -1; index < max_cuda_devices; ++index) {
    const Device device = index < 0 ? Device::cpu() : Device::cuda(index);
    all->on(device) = {std::shared_ptr<Pool>(), new Pool(device, resource_for(device))};
  }
  return all;
}

const std::shared_ptr<Pool>& pool_in(DryState* dry, Pools DryState::*copies, const Pools& real,
                                     Device device) {
  if (dry == nullptr) return real.on(device);
  std::shared_ptr<Pool>& copy = (dry->*copies).on(device);
  if (!copy) copy = pool_in(dry->outer, copies, real, device)->dry_copy();
  return copy;
}

}  // namespace

const std::shared_ptr<Pool>& Pool::of(Device device) {
  static const Pools* const real = make_pools(make_default_resource);
  return pool_in(dry_state, &DryState::pools, *real, device);
}

const std::shared_ptr<Pool>& Pool::pinned_for(Device device) {
  static const Pools* const real = make_pools([](Device) { return make_pinned_resource(); });
  return pool_in(dry_state, &DryState::pinned_pools, *real, device);
}

std::shared_ptr<MemoryResource> memory_resource(Device device) { return Pool::of(device)->resource(); }

void set_memory_resource(Device device, std::shared_ptr<MemoryResource> resource) {
  if (dry_state == nullptr) Pool::of(device)->set_resource(std::move(resource));
}

MemoryStats memory_stats(Device device) { return Pool::of(device)->stats(); }

void reset_peak_memory(Device device) {
  if (dry_state == nullptr || !dry_state->owns_peaks) Pool::of(device)->reset_peak();
}

void empty_cache(Device device) {
  Pool::of(device)->release_cache();
  Pool::pinned_for(device)->release_cache();
}

void set_memory_limit(Device device, std::optional<std::size_t> bytes) { Pool::of(device)->set_limit(bytes); }
void set_memory_budget(Device device, std::optional<std::size_t> bytes) {
  if (bytes != SIZE_MAX) return Pool::of(device)->set_budget(bytes);
  check(dry_state != nullptr, "set_memory_budget: as_needed is only for a dry run");
  Pool::of(device)->set_growing_budget();
}
bool set_memory_caching(Device device, bool enable) { return Pool::of(device)->set_caching(enable); }

}  // namespace halftape
