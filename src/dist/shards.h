#pragma once

#include <halftape/dist/group.h>

#include <cstdint>
#include <map>
#include <memory>

#include "array/sharding.h"
#include "core/export.h"

namespace halftape::dist {

/// What a group knows of the storages that are in shards over it.
struct ShardRegister {
  /// By a number that is the same on every rank, since all make their shards in the same order.
  std::map<std::int64_t, const AwayBytes*> storages;
  std::int64_t next_number = 0;
  Device device;
  /// Rank 0 is in `on_first_rank`, so it must ask the others for each gather.
  bool leads = false;
  /// A kernel may have written to own parts since `parts_written` was recorded.
  bool has_lent_parts = false;
  StreamPoint parts_written;
};

/// Each rank's share of a gradient is multiplied by `gradient_factor` as it is added.
HT_EXPORT std::shared_ptr<const Sharding> sharding_over(std::shared_ptr<Group> group, double gradient_factor);

/// Moves those that are large enough into shards, and says the same of their gradients and optimiser state.
/// On a GPU it gives this thread staging memory, so that gathers overlap with compute.
HT_EXPORT void shard(const Tensors& parameters, const std::shared_ptr<const Sharding>& sharding);

}  // namespace halftape::dist
