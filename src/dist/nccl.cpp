#include "dist/nccl.h"

#include <cuda_runtime_api.h>
#include <halftape/factories.h>
#include <halftape/tuning.h>
#include <nccl.h>

#include <array>
#include <thread>
#include <utility>

#include "core/check.h"
#include "core/shared_library.h"

namespace halftape::dist {
namespace {

/// Loaded at first use: it is hundreds of megabytes that a run on one GPU should not need.
struct NcclLibrary {
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define HT_NCCL_FUNCTION(member, name) \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(function_from("libnccl.so.2", #name))
  HT_NCCL_FUNCTION(error_text, ncclGetErrorString);
  HT_NCCL_FUNCTION(make_id, ncclGetUniqueId);
  HT_NCCL_FUNCTION(join, ncclCommInitRank);
  HT_NCCL_FUNCTION(all_reduce, ncclAllReduce);
  HT_NCCL_FUNCTION(broadcast, ncclBroadcast);
  HT_NCCL_FUNCTION(reduce, ncclReduce);
  HT_NCCL_FUNCTION(start_group, ncclGroupStart);
  HT_NCCL_FUNCTION(end_group, ncclGroupEnd);
  HT_NCCL_FUNCTION(late_error, ncclCommGetAsyncError);
  HT_NCCL_FUNCTION(abort, ncclCommAbort);
  HT_NCCL_FUNCTION(destroy, ncclCommDestroy);
#undef HT_NCCL_FUNCTION
  // NOLINTEND(bugprone-macro-parentheses)
};

/// Whether a stream or an event has no work left, given CUDA's answer to a query.
bool is_idle(cudaError_t answer) {
  if (answer != cudaSuccess) cudaGetLastError();
  check(answer == cudaSuccess || answer == cudaErrorNotReady,
        "CUDA failed in an exchange with the other ranks: ", cudaGetErrorString(answer));
  return answer == cudaSuccess;
}

/// A communicator and an event belong to the device that is current when they are made.
class OnDevice {
 public:
  explicit OnDevice(Device device) {
    check(cudaGetDevice(&previous_) == cudaSuccess && cudaSetDevice(device.index()) == cudaSuccess,
          "NCCL: cannot use ", device);
  }
  ~OnDevice() {
    if (restore_cuda_device()) cudaSetDevice(previous_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int previous_ = 0;
};

/// Collectives go on streams of their own, so that they overlap with compute.
class NcclGroup final : public NcclEngine {
 public:
  NcclGroup(const Place& place, Device device, std::chrono::duration<double> timeout)
      : NcclEngine(place),
        sums_{Stream::create(device)},
        gathers_{Stream::create(device)},
        timeout_(timeout) {
    if (place.rank == 0) check_nccl(nccl_.make_id(&first_id_), "ncclGetUniqueId");
  }

  ~NcclGroup() override {
    for (const Lane* lane : {&gathers_, &sums_}) {
      if (lane->communicator != nullptr) nccl_.destroy(lane->communicator);
    }
    for (cudaEvent_t event : recent_) {
      if (event != nullptr) cudaEventDestroy(event);
    }
  }

  void connect(Group& hosts) override {
    hosts_ = &hosts;
    join(sums_, first_id_);
  }

  void start_sum(const Tensor& tensor) override {
    void* data = hand_over(sums_, {tensor})[0];
    check_nccl(nccl_.all_reduce(data, data, tensor.numel(), type_of(tensor), ncclSum, sums_.communicator,
                                sums_.stream()),
               "a sum");
  }

  void start_broadcast(const Tensor& tensor) override {
    void* data = hand_over(sums_, {tensor})[0];
    check_nccl(nccl_.broadcast(data, data, tensor.nbytes(), ncclUint8, 0, sums_.communicator, sums_.stream()),
               "a broadcast");
  }

  void start_gather(const Tensors& parts) override {
    if (gathers_.communicator == nullptr && !has_failed_) {
      wait();
      ncclUniqueId id{};
      if (place().rank == 0) check_nccl(nccl_.make_id(&id), "ncclGetUniqueId");
      join(gathers_, id);
    }
    start_for_owners(gathers_, parts, "a gather", [&](void* data, const Tensor& part, int owner) {
      return nccl_.broadcast(data, data, part.nbytes(), ncclUint8, owner, gathers_.communicator,
                             gathers_.stream());
    });
  }

  void start_scattered_sum(const Tensors& parts) override {
    start_for_owners(sums_, parts, "a scattered sum", [&](void* data, const Tensor& part, int owner) {
      return nccl_.reduce(data, data, part.numel(), type_of(part), ncclSum, owner, sums_.communicator,
                          sums_.stream());
    });
  }

  /// The host stays within a few exchanges of the GPU. Further ahead it could block in a launch, behind a
  /// rank that has stalled, and never time out.
  void let_stream_wait() override {
    current_stream(device()).wait(last_lane_->side);
    const OnDevice current(device());
    cudaEvent_t& oldest = recent_.at(exchanges_++ % recent_.size());
    if (oldest != nullptr) poll_until([&] { return is_idle(cudaEventQuery(oldest)); });
    check((oldest != nullptr || cudaEventCreateWithFlags(&oldest, cudaEventDisableTiming) == cudaSuccess) &&
              cudaEventRecord(oldest, last_lane_->stream()) == cudaSuccess,
          "CUDA failed to mark an exchange with the other ranks");
  }

  /// The host waits too. A stream that waited alone would hang for good behind a rank that has stalled.
  void wait() override {
    if (in_flight_.empty()) return;
    poll_until([&] {
      return is_idle(cudaStreamQuery(sums_.stream())) && is_idle(cudaStreamQuery(gathers_.stream()));
    });
    in_flight_.clear();
  }

 private:
  /// Gathers have a lane of their own. Behind a gradient's sum, each would wait for the kernel that makes
  /// that gradient, and so never run ahead.
  struct Lane {
    cudaStream_t stream() const { return static_cast<cudaStream_t>(side.native()); }

    Stream side;
    ncclComm_t communicator = nullptr;
  };

  static ncclDataType_t type_of(const Tensor& tensor) {
    return tensor.dtype() == DType::i64 ? ncclInt64 : ncclFloat32;
  }
  Device device() const { return sums_.side.device(); }

  /// Only rank 0's `id` counts.
  void join(Lane& lane, const ncclUniqueId& id) {
    const auto shared = std::make_shared<ncclUniqueId>(id);
    hosts_->start_broadcast(
        from_blob(shared.get(), {sizeof(id)}, {.dtype = DType::u8, .deleter = [shared](void*) {}}));
    hosts_->wait();
    const OnDevice current(device());
    ncclComm_t communicator = nullptr;
    check_nccl(nccl_.join(&communicator, place().size, *shared, place().rank),
               "joining, for which each rank needs a GPU of its own");
    lane.communicator = communicator;
  }

  /// NCCL runs the calls of one group as one launch.
  template <class Call>
  void start_for_owners(Lane& lane, const Tensors& parts, const char* what, const Call& call) {
    const std::vector<void*> data = hand_over(lane, parts);
    check_nccl(nccl_.start_group(), what);
    ncclResult_t status = ncclSuccess;
    for (int owner = 0; owner < place().size && status == ncclSuccess; ++owner) {
      if (parts.at(owner).defined()) status = call(data[owner], parts[owner], owner);
    }
    const ncclResult_t ended = nccl_.end_group();
    check_nccl(status != ncclSuccess ? status : ended, what);
  }

  template <class Condition>
  void poll_until(const Condition& is_met) try {
    const auto start = std::chrono::steady_clock::now();
    while (is_busy(sums_) || is_busy(gathers_) || !is_met()) {
      check(std::chrono::steady_clock::now() - start < timeout_, "rank ", place().rank, " has waited ",
            timeout_.count(),
            " seconds for the other GPUs: one has stopped, or is not taking the same steps");
      std::this_thread::yield();
    }
  } catch (const Error&) {
    for (Lane* lane : {&gathers_, &sums_}) {
      if (lane->communicator != nullptr)
        nccl_.abort(std::exchange(lane->communicator, nullptr));  // That ends its kernels.
    }
    has_failed_ = true;
    in_flight_.clear();
    throw;
  }

  /// Throws if one of its exchanges has failed.
  bool is_busy(const Lane& lane) const {
    ncclResult_t status = ncclSuccess;
    if (lane.communicator != nullptr)
      check_nccl(nccl_.late_error(lane.communicator, &status), "ncclCommGetAsyncError");
    if (status != ncclInProgress) check_nccl(status, "an exchange with the other ranks");
    return status == ncclInProgress;
  }

  void check_nccl(ncclResult_t status, const char* what) const {
    if (status != ncclSuccess) fail("NCCL failed in ", what, ": ", nccl_.error_text(status));
  }

  /// Returns their addresses, and makes the lane wait for the current stream.
  std::vector<void*> hand_over(Lane& lane, const Tensors& tensors) {
    check(!has_failed_, "Group: an earlier exchange between the GPUs failed");
    std::vector<void*> addresses;
    for (const Tensor& tensor : tensors) {
      addresses.push_back(tensor.defined() ? tensor.data_ptr() : nullptr);
      if (!tensor.defined()) continue;
      check(tensor.device() == device(), "Group: this rank works on ", device(), ", got a tensor on ",
            tensor.device());
      in_flight_.push_back(tensor);
    }
    lane.side.wait(current_stream(device()));
    last_lane_ = &lane;
    return addresses;
  }

  NcclLibrary nccl_;
  Lane sums_;
  Lane gathers_;
  Lane* last_lane_ = &sums_;
  std::chrono::duration<double> timeout_;
  Group* hosts_ = nullptr;
  ncclUniqueId first_id_{};
  bool has_failed_ = false;
  /// Kept until the exchange has ended, so that the pool does not reuse them too early.
  Tensors in_flight_;
  /// The ends of the last exchanges that only a stream has waited for.
  std::array<cudaEvent_t, 32> recent_{};
  std::size_t exchanges_ = 0;
};

}  // namespace

std::unique_ptr<NcclEngine> load_nccl(const Place& place, Device device,
                                      std::chrono::duration<double> timeout) {
  return std::make_unique<NcclGroup>(place, device, timeout);
}

}  // namespace halftape::dist
