#include <halftape/dist/mpi.h>

#include <cstdlib>

#include "core/check.h"

namespace halftape::dist {

bool launched_by_mpi() {
  return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMI_SIZE") != nullptr;
}

#if !HALFTAPE_MPI
std::shared_ptr<Group> join_mpi(const MpiOptions&) { fail("join_mpi: halftape was built without MPI"); }
#endif

}  // namespace halftape::dist
