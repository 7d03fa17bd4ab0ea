#pragma once

#include <halftape/dist/group.h>

#include <chrono>
#include <memory>

namespace halftape::dist {

/// An engine for the GPU tensors of the ranks of `hosts`: NCCL if it works on every rank, and else copies
/// through `hosts`. Every rank calls it at the same point. Wait for `hosts` before waiting for the result.
std::unique_ptr<Group> join_gpus(Group& hosts, Device device, std::chrono::duration<double> timeout);

}  // namespace halftape::dist
