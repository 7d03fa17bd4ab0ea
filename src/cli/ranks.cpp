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

}  // namespace

std::shared_ptr<dist::Group> join_ranks() {
  if (!dist::launched_by_mpi()) return nullptr;
  std::shared_ptr<dist::Group> group = dist::join_mpi();
  // Under another MPI's launcher every process is a world of its own.
  const char* launched = std::getenv("PMI_SIZE");
  check(launched == nullptr || launched == std::to_string(group->place().size), "the launcher started ",
        launched != nullptr ? launched : "", " ranks, but MPI sees ", group->place().size,
        "; use the mpirun of the MPI that halftape was built with");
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
