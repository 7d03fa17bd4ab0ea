#include "cli/ranks.h"

#include <halftape/dist/mpi.h>
#include <halftape/log.h>
#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "core/check.h"

namespace halftape::cli {
namespace {

class ImaginedGroup final : public dist::Group {
 public:
  using Group::Group;
  void start_sum(const Tensor&) override { wait(); }
  void start_broadcast(const Tensor&) override { wait(); }
  void wait() override { fail("these ranks exist only in a plan"); }
};

/// Under another MPI's launcher every process is a world of its own.
void require_one_world(const dist::Place& place) {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return;
  constexpr std::string_view advice = "; use a launcher of the MPI that halftape was built with";
  const char* size = std::getenv(std::getenv("PMI_SIZE") != nullptr ? "PMI_SIZE" : "SLURM_STEP_NUM_TASKS");
  if (size != nullptr && size != std::to_string(place.size))
    fail("the launcher started ", size, " ranks, but MPI sees ", place.size, advice);
  if (const char* rank = std::getenv("PMIX_RANK"); rank != nullptr && rank != std::to_string(place.rank))
    fail("the launcher started rank ", rank, ", but MPI sees rank ", place.rank, " of ", place.size, advice);
}

}  // namespace

std::shared_ptr<dist::Group> join_ranks() {
  if (!dist::launched_by_mpi()) return nullptr;
  std::shared_ptr<dist::Group> group = dist::join_mpi();
  require_one_world(group->place());
  const int share = static_cast<int>(std::thread::hardware_concurrency()) / group->place().local_size;
  if (std::getenv("OMP_NUM_THREADS") == nullptr)
    omp_set_num_threads(std::clamp(share, 1, omp_get_max_threads()));
  if (group->place().rank != 0) {
    // Timers have their own setting for which ranks speak.
    set_log_sink([usual = set_log_sink({})](LogLevel level, std::string_view message) {
      if (level == LogLevel::timing) usual(level, message);
    });
  }
  return group;
}

std::shared_ptr<dist::Group> imagined_ranks(int count) {
  return std::make_shared<ImaginedGroup>(dist::Place{.size = count});
}

}  // namespace halftape::cli
