#pragma once

#include <halftape/dist/group.h>

#include <memory>

namespace halftape::cli {

/// Null unless a launcher such as mpirun started this process. It also shares the machine's cores among the
/// ranks on it, and leaves the log to rank 0.
std::shared_ptr<dist::Group> join_ranks();

/// For a dry run, which asks nothing of a group but its size.
std::shared_ptr<dist::Group> imagined_ranks(int count);

}  // namespace halftape::cli
