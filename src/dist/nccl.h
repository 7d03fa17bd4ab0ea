#pragma once

#include <halftape/dist/group.h>

#include <memory>

namespace halftape::dist {

/// The same ranks as `hosts`, each with one GPU. Every rank calls it at the same point.
std::unique_ptr<Group> join_nccl(Group& hosts, Device device);

}  // namespace halftape::dist
