#include <halftape/dist/mpi.h>

#include <cstdlib>
#include <string_view>

#include "core/check.h"

namespace halftape::dist {

bool launched_by_mpi() {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMI_SIZE") != nullptr) return true;
  // A shell under srun has a rank too, and MPI could start there only once.
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  return std::getenv("PMIX_RANK") != nullptr && (tasks == nullptr || std::string_view(tasks) != "1");
}

#if !HALFTAPE_MPI
std::shared_ptr<Group> join_mpi(const MpiOptions&) { fail("join_mpi: halftape was built without MPI"); }
#endif

}  // namespace halftape::dist
