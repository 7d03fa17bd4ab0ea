#pragma once

#include <halftape/dist/group.h>

#include <memory>

// From the library halftape::dist.

#pragma GCC visibility push(default)
namespace halftape::dist {

struct MpiOptions {
  /// How long to wait for the other ranks before that is an error.
  double timeout_seconds = 1800;
};

/// Whether a launcher such as `mpirun` or `srun` started this process, by `OMPI_COMM_WORLD_SIZE`, `PMI_SIZE`
/// or `PMIX_RANK`.
bool launched_by_mpi();

/// Every rank of `MPI_COMM_WORLD`, over MPI for tensors on the CPU and NCCL for those on a GPU. Where NCCL
/// cannot work, those go through the host, with a warning. It starts MPI unless the host program has, and
/// then ends it with the group. If an exception ends the group, MPI is left running, so that the launcher
/// stops the other ranks when this one exits. Waiting for a rank whose group has ended is an error at once,
/// and so are operations on the CPU that do not match.
std::shared_ptr<Group> join_mpi(const MpiOptions& options = {});

}  // namespace halftape::dist
#pragma GCC visibility pop
