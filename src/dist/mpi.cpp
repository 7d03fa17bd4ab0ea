#include <halftape/dist/mpi.h>
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <list>
#include <map>
#include <thread>

#include "core/log.h"
#include "dist/gpus.h"
#include "dist/mpi_check.h"
#include "dist/mpi_operation.h"
#include "dist/roll_call.h"

namespace halftape::dist {
namespace {

/// A communicator of our own keeps our messages and our handling of errors apart from the host's.
MPI_Comm own_communicator() {
  MPI_Comm own = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &own), "MPI_Comm_dup");
  check_mpi(MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  return own;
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

/// What a rank tells the others as it leaves: how many operations it saw through, and how many it began.
struct Farewell {
  std::int64_t finished = 0;
  std::int64_t started = 0;
  /// 1 if it found that the next one did not match.
  std::int64_t saw_mismatch = 0;
};

constexpr int farewell_numbers = sizeof(Farewell) / sizeof(std::int64_t);

/// What MPI and NCCL may still be using after a group has ended.
struct Remains {
  Farewell farewell;
  std::list<MpiOperation> operations;
  std::unique_ptr<Group> gpus;
};

Remains& keep_for_ever(Remains remains) {
  static auto* const all = new std::list<Remains>;
  return all->emplace_back(std::move(remains));
}

class MpiGroup final : public Group {
 public:
  MpiGroup(MPI_Comm data, bool ends_mpi, const MpiOptions& options)
      : Group(place_in(data)), data_(data), ends_mpi_(ends_mpi), timeout_(options.timeout_seconds) {}

  ~MpiGroup() override {
    try {
      leave();
    } catch (...) {
      // MPI has failed, and the launcher will stop the other ranks.
    }
  }

  void start_sum(const Tensor& tensor) override {
    const DType dtype = tensor.dtype();
    check(dtype == DType::f32 || dtype == DType::f64 || dtype == DType::i64,
          "start_sum: expected f32, f64 or i64, got ", dtype);
    if (Group* gpus = engine_for(tensor)) return gpus->start_sum(tensor);
    operations_.emplace_back(MpiOperation::Kind::sum, tensor, 0, control_);
  }

  void start_broadcast(const Tensor& tensor) override {
    if (Group* gpus = engine_for(tensor)) return gpus->start_broadcast(tensor);
    operations_.emplace_back(MpiOperation::Kind::broadcast, tensor, 0, control_);
  }

  void start_gather(const Tensors& parts) override {
    if (Group* gpus = engine_for(parts)) return gpus->start_gather(parts);
    start_for_owners(MpiOperation::Kind::broadcast, parts);
  }

  void start_scattered_sum(const Tensors& parts) override {
    if (Group* gpus = engine_for(parts)) return gpus->start_scattered_sum(parts);
    start_for_owners(MpiOperation::Kind::sum_to_root, parts);
  }

  void let_stream_wait() override {
    if (!gpus_ || !operations_.empty()) return wait();
    timed_out_ = true;  // As in `wait`.
    gpus_->let_stream_wait();
    timed_out_ = false;
  }

  void progress() override {
    require_in_step();
    for (MpiOperation& operation : operations_) {
      const MpiOperation::Stage stage = operation.advance(data_);
      if (stage == MpiOperation::Stage::comparing) break;
      if (stage == MpiOperation::Stage::mismatched)
        break_down(concat("rank ", place().rank, " started ", operation.describe(),
                          ", and another rank something else"));
    }
    for (; !operations_.empty() && operations_.front().stage() == MpiOperation::Stage::done; ++finished_)
      operations_.pop_front();
  }

  void wait() override {
    const auto start = std::chrono::steady_clock::now();
    for (progress(); !operations_.empty(); progress()) {
      require_nobody_left();
      timed_out_ = std::chrono::steady_clock::now() - start >= timeout_;
      check(!timed_out_, "rank ", place().rank, " has waited ", timeout_.count(),
            " seconds for the others: one has stopped, or is not taking the same steps");
      std::this_thread::yield();
    }
    timed_out_ = true;  // If the GPUs' wait throws, the other ranks cannot be counted on.
    if (gpus_) gpus_->wait();
    timed_out_ = false;
  }

  bool always_takes_cpu_tensors() const override { return true; }

 private:
  /// Null for a tensor on the CPU.
  Group* engine_for(const Tensor& tensor) {
    require_in_step();
    check(tensor.is_contiguous(), "Group: expected a contiguous tensor, got strides ", tensor.strides(),
          " for ", tensor.shape());
    if (tensor.device().is_cpu()) return nullptr;
    if (!gpus_) gpus_ = join_gpus(*this, tensor.device(), timeout_);
    return gpus_.get();
  }

  Group* engine_for(const Tensors& parts) {
    const auto any = std::ranges::find_if(parts, &Tensor::defined);
    return any != parts.end() ? engine_for(*any) : nullptr;
  }

  void start_for_owners(MpiOperation::Kind kind, const Tensors& parts) {
    for (int owner = 0; owner < place().size; ++owner) {
      if (parts.at(owner).defined()) operations_.emplace_back(kind, parts[owner], owner, control_);
    }
  }

  std::int64_t started() const { return finished_ + std::ssize(operations_); }
  bool is_in_step() const { return roll_calls().breakdown.empty(); }
  void require_in_step() const { check(is_in_step(), "the ranks are out of step: ", roll_calls().breakdown); }

  void break_down(std::string reason) {
    roll_calls().breakdown = std::move(reason);
    require_in_step();
  }

  void receive_farewell() {
    Farewell farewell;
    MPI_Status status{};
    check_mpi(MPI_Recv(&farewell, farewell_numbers, MPI_INT64_T, MPI_ANY_SOURCE, 0, control_, &status),
              "MPI_Recv");
    departed_[status.MPI_SOURCE] = farewell;
  }

  void require_nobody_left() {
    int arrived = 0;
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, 0, control_, &arrived, MPI_STATUS_IGNORE), "MPI_Iprobe");
    if (arrived != 0) receive_farewell();
    for (const auto& [rank, farewell] : departed_) {
      // A farewell can overtake the comparison, which this rank will finish too, and which says more.
      if (farewell.saw_mismatch != 0 && farewell.finished == finished_) continue;
      if (farewell.finished < started())
        break_down(
            concat("rank ", rank, " has left the group, while rank ", place().rank, " still waits for it"));
    }
  }

  void leave() {
    const bool sending =
        std::ranges::count(operations_, MpiOperation::Stage::sending, &MpiOperation::stage) > 0;
    // Ending cleanly needs the other ranks, which may be waiting for this one somewhere else.
    const bool cleanly = std::uncaught_exceptions() <= exceptions_at_start_ && !timed_out_ && !sending;
    const bool mismatched =
        !operations_.empty() && operations_.front().stage() == MpiOperation::Stage::mismatched;
    Remains& remains =
        keep_for_ever({{finished_, started(), mismatched ? 1 : 0}, std::move(operations_), std::move(gpus_)});
    int ended = 0;
    MPI_Finalized(&ended);
    for (int rank = 0; ended == 0 && rank < place().size; ++rank) {
      if (rank == place().rank) continue;
      MPI_Request request = MPI_REQUEST_NULL;
      check_mpi(MPI_Isend(&remains.farewell, farewell_numbers, MPI_INT64_T, rank, 0, control_, &request),
                "MPI_Isend");
      MPI_Request_free(&request);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker): nobody waits for it
    }
    if (cleanly && is_in_step()) remains.gpus.reset();
    if (!cleanly || ended != 0) return;
    MPI_Comm_free(&data_);  // Farewells may yet arrive on the other, so it stays.
    if (ends_mpi_) end_mpi();
  }

  void end_mpi() {
    while (std::ssize(departed_) < place().size - 1) receive_farewell();
    for (const auto& [rank, farewell] : departed_) {
      if (farewell.started <= finished_ || !is_in_step()) continue;
      write_log(LogLevel::critical,
                concat("the ranks were out of step: rank ", place().rank, " left while rank ", rank,
                       " had more to exchange, so their last results may be wrong"));
      break;
    }
    MPI_Finalize();
  }

  MPI_Comm data_;
  /// For comparing operations, and for farewells.
  MPI_Comm control_ = own_communicator();
  bool ends_mpi_;
  std::chrono::duration<double> timeout_;
  bool timed_out_ = false;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::list<MpiOperation> operations_;
  std::int64_t finished_ = 0;
  std::map<int, Farewell> departed_;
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
  return std::make_shared<MpiGroup>(own_communicator(), started == 0, options);
}

}  // namespace halftape::dist
