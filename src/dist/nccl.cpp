#include "dist/nccl.h"

#include <cuda_runtime_api.h>
#include <halftape/factories.h>
#include <halftape/tuning.h>
#include <nccl.h>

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
  HT_NCCL_FUNCTION(late_error, ncclCommGetAsyncError);
  HT_NCCL_FUNCTION(abort, ncclCommAbort);
  HT_NCCL_FUNCTION(destroy, ncclCommDestroy);
#undef HT_NCCL_FUNCTION
  // NOLINTEND(bugprone-macro-parentheses)
};

/// Collectives go on a stream of their own, so that they overlap with backward.
class NcclGroup final : public NcclEngine {
 public:
  NcclGroup(const Place& place, Device device, std::chrono::duration<double> timeout)
      : NcclEngine(place), side_(Stream::create(device)), timeout_(timeout) {
    if (place.rank == 0) check_nccl(nccl_.make_id(&id_), "ncclGetUniqueId");
  }

  ~NcclGroup() override {
    if (communicator_ != nullptr) nccl_.destroy(communicator_);
  }

  void connect(Group& hosts) override {
    const Device device = side_.device();
    hosts.start_broadcast(from_blob(&id_, {sizeof(id_)}, {.dtype = DType::u8}));
    hosts.wait();
    // The communicator takes the current device, and its later calls find it themselves.
    int previous = 0;
    check(cudaGetDevice(&previous) == cudaSuccess && cudaSetDevice(device.index()) == cudaSuccess,
          "NCCL: cannot use ", device);
    ncclComm_t communicator = nullptr;
    const ncclResult_t joined = nccl_.join(&communicator, place().size, id_, place().rank);
    if (restore_cuda_device()) cudaSetDevice(previous);
    check_nccl(joined, "joining, for which each rank needs a GPU of its own");
    communicator_ = communicator;
  }

  void start_sum(const Tensor& tensor) override {
    void* data = hand_over(tensor);
    check_nccl(
        nccl_.all_reduce(data, data, tensor.numel(), tensor.dtype() == DType::i64 ? ncclInt64 : ncclFloat32,
                         ncclSum, communicator_, stream()),
        "a sum");
  }

  void start_broadcast(const Tensor& tensor) override {
    void* data = hand_over(tensor);
    check_nccl(nccl_.broadcast(data, data, tensor.nbytes(), ncclUint8, 0, communicator_, stream()),
               "a broadcast");
  }

  /// The host waits too. A stream that waited alone would hang for good behind a rank that has stalled.
  void wait() override {
    if (in_flight_.empty()) return;
    const auto start = std::chrono::steady_clock::now();
    try {
      while (!is_finished()) {
        check(std::chrono::steady_clock::now() - start < timeout_, "rank ", place().rank, " has waited ",
              timeout_.count(),
              " seconds for the other GPUs: one has stopped, or is not taking the same steps");
        std::this_thread::yield();
      }
    } catch (const Error&) {
      nccl_.abort(std::exchange(communicator_, nullptr));  // That ends its kernels.
      in_flight_.clear();
      throw;
    }
    in_flight_.clear();
  }

 private:
  bool is_finished() const {
    const cudaError_t queued = cudaStreamQuery(stream());
    if (queued != cudaSuccess) cudaGetLastError();
    check(queued == cudaSuccess || queued == cudaErrorNotReady,
          "CUDA failed in an exchange with the other ranks: ", cudaGetErrorString(queued));
    ncclResult_t status = ncclSuccess;
    check_nccl(nccl_.late_error(communicator_, &status), "ncclCommGetAsyncError");
    if (status != ncclInProgress) check_nccl(status, "an exchange with the other ranks");
    return queued == cudaSuccess && status == ncclSuccess;
  }

  void check_nccl(ncclResult_t status, const char* what) const {
    if (status != ncclSuccess) fail("NCCL failed in ", what, ": ", nccl_.error_text(status));
  }

  cudaStream_t stream() const { return static_cast<cudaStream_t>(side_.native()); }

  void* hand_over(const Tensor& tensor) {
    check(communicator_ != nullptr, "Group: an earlier exchange between the GPUs failed");
    check(tensor.device() == side_.device(), "Group: this rank works on ", side_.device(),
          ", got a tensor on ", tensor.device());
    side_.wait(current_stream(side_.device()));
    in_flight_.push_back(tensor);
    return tensor.data_ptr();
  }

  NcclLibrary nccl_;
  Stream side_;
  std::chrono::duration<double> timeout_;
  ncclUniqueId id_{};
  ncclComm_t communicator_ = nullptr;
  /// Kept until the exchange has ended, so that the pool does not reuse them too early.
  Tensors in_flight_;
};

}  // namespace

std::unique_ptr<NcclEngine> load_nccl(const Place& place, Device device,
                                      std::chrono::duration<double> timeout) {
  return std::make_unique<NcclGroup>(place, device, timeout);
}

}  // namespace halftape::dist
