#include <halftape/dist/mpi.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <thread>

#include "core/check.h"
#include "dist/nccl.h"

namespace halftape::dist {
namespace {

/// MPI counts in 32 bits.
constexpr std::int64_t most_in_one_call = 1 << 30;

void check_mpi(int status, const char* what) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI failed in ", what, ": ", text.data());
}

Place place_in(MPI_Comm world) {
  Place place;
  MPI_Comm machine = MPI_COMM_NULL;
  check_mpi(MPI_Comm_rank(world, &place.rank), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(world, &place.size), "MPI_Comm_size");
  check_mpi(MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, place.rank, MPI_INFO_NULL, &machine),
            "MPI_Comm_split_type");
  check_mpi(MPI_Comm_rank(machine, &place.local_rank), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(machine, &place.local_size), "MPI_Comm_size");
  check_mpi(MPI_Comm_free(&machine), "MPI_Comm_free");
  return place;
}

/// Never freed: MPI and NCCL may still be writing to what a failed group leaves.
auto& abandoned() {
  static auto* const all = new std::vector<std::pair<Tensors, std::unique_ptr<Group>>>;
  return *all;
}

class MpiGroup final : public Group {
 public:
  MpiGroup(MPI_Comm world, bool ends_mpi, const MpiOptions& options)
      : Group(place_in(world)), world_(world), ends_mpi_(ends_mpi), timeout_(options.timeout_seconds) {}

  ~MpiGroup() override {
    // Ending cleanly needs the other ranks, which may be waiting for this one somewhere else.
    if (std::uncaught_exceptions() > exceptions_at_start_ || !requests_.empty()) {
      abandoned().emplace_back(std::move(in_flight_), std::move(gpus_));
      return;
    }
    gpus_.reset();
    int ended = 0;
    MPI_Finalized(&ended);
    if (ended == 0) MPI_Comm_free(&world_);
    if (ended == 0 && ends_mpi_) MPI_Finalize();
  }

  void start_sum(const Tensor& tensor) override {
    const DType dtype = tensor.dtype();
    check(dtype == DType::f32 || dtype == DType::f64 || dtype == DType::i64,
          "start_sum: expected f32, f64 or i64, got ", dtype);
    if (Group* gpus = engine_for(tensor)) return gpus->start_sum(tensor);
    MPI_Datatype type = dtype == DType::f32 ? MPI_FLOAT : dtype == DType::f64 ? MPI_DOUBLE : MPI_INT64_T;
    in_parts(tensor, static_cast<std::int64_t>(size_of(dtype)),
             [&](void* part, int count, MPI_Request* request) {
               check_mpi(MPI_Iallreduce(MPI_IN_PLACE, part, count, type, MPI_SUM, world_, request), "a sum");
             });
  }

  void start_broadcast(const Tensor& tensor) override {
    if (Group* gpus = engine_for(tensor)) return gpus->start_broadcast(tensor);
    in_parts(tensor, 1, [&](void* part, int count, MPI_Request* request) {
      check_mpi(MPI_Ibcast(part, count, MPI_BYTE, 0, world_, request), "a broadcast");
    });
  }

  void progress() override {
    if (requests_.empty()) return;
    int done = 0;
    check_mpi(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE),
              "an exchange with the other ranks");
    if (done == 0) return;
    requests_.clear();
    in_flight_.clear();
  }

  void wait() override {
    const auto start = std::chrono::steady_clock::now();
    for (progress(); !requests_.empty(); progress()) {
      check(std::chrono::steady_clock::now() - start < timeout_, "rank ", place().rank, " has waited ",
            timeout_.count(), " seconds for the others: one has stopped, or is not taking the same steps");
      std::this_thread::yield();
    }
    if (gpus_) gpus_->wait();
  }

 private:
  /// Null for a tensor on the CPU.
  Group* engine_for(const Tensor& tensor) {
    check(tensor.is_contiguous(), "Group: expected a contiguous tensor, got strides ", tensor.strides(),
          " for ", tensor.shape());
    if (tensor.device().is_cpu()) return nullptr;
    if constexpr (HALFTAPE_NCCL != 0) {
      if (!gpus_) gpus_ = join_nccl(*this, tensor.device());
    }
    check(gpus_ != nullptr, "Group: halftape was built without NCCL, so it cannot exchange a tensor on ",
          tensor.device());
    return gpus_.get();
  }

  template <class Start>
  void in_parts(const Tensor& tensor, std::int64_t unit_bytes, const Start& start) {
    const auto count = static_cast<std::int64_t>(tensor.nbytes()) / unit_bytes;
    for (std::int64_t first = 0; first < count; first += most_in_one_call) {
      in_flight_.push_back(tensor);
      start(static_cast<char*>(tensor.data_ptr()) + first * unit_bytes,
            static_cast<int>(std::min(most_in_one_call, count - first)),
            &requests_.emplace_back(MPI_REQUEST_NULL));
    }
  }

  MPI_Comm world_;
  bool ends_mpi_;
  std::chrono::duration<double> timeout_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::vector<MPI_Request> requests_;
  Tensors in_flight_;
  std::unique_ptr<Group> gpus_;
};

}  // namespace

std::shared_ptr<Group> join_mpi(const MpiOptions& options) {
  check(options.timeout_seconds > 0, "join_mpi: expected a positive timeout, got ", options.timeout_seconds);
  int started = 0;
  int ended = 0;
  check_mpi(MPI_Initialized(&started), "MPI_Initialized");
  check_mpi(MPI_Finalized(&ended), "MPI_Finalized");
  check(ended == 0,
        "join_mpi: MPI has ended, and cannot start again; keep the first group for as long as it is needed");
  int threading = 0;
  if (started == 0)
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading), "MPI_Init_thread");
  // A communicator of our own keeps our messages and our handling of errors apart from the host's.
  MPI_Comm world = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &world), "MPI_Comm_dup");
  check_mpi(MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  return std::make_shared<MpiGroup>(world, started == 0, options);
}

}  // namespace halftape::dist
