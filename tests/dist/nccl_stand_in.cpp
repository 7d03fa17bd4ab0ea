#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nccl.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>

// The calls of NCCL that halftape makes, over MPI, for a simulated GPU. It refuses what NCCL's documentation
// forbids, and is as awkward as that allows. A call only queues work on its stream, and the simulator runs
// that as late as it can, so a missing wait on either side gives wrong numbers. What a call leaves undefined
// becomes NaN.

struct ncclComm {  // NOLINT(readability-identifier-naming): NCCL's name
  MPI_Comm ranks;
  int rank;
  int device;
};

namespace {

constexpr char id_mark = 42;

using Exchange = std::function<void(void* values)>;

ncclResult_t through_the_host(const void* source, void* target, std::size_t bytes, ncclComm_t comm,
                              cudaStream_t stream, const Exchange& exchange) {
  // MPI blocks, so the ranks must run the exchanges of all communicators in one order: that of the calls.
  static cudaEvent_t previous = nullptr;
  cudaPointerAttributes memory{};
  if (cudaPointerGetAttributes(&memory, target) != cudaSuccess || memory.device != comm->device)
    return ncclInvalidArgument;
  int callers_device = 0;
  cudaGetDevice(&callers_device);
  cudaSetDevice(comm->device);
  void* staged = nullptr;  // Never freed: that would wait for the device.
  cudaMallocHost(&staged, bytes);
  if (previous == nullptr) cudaEventCreateWithFlags(&previous, cudaEventDisableTiming);
  cudaStreamWaitEvent(stream, previous);
  cudaMemcpyAsync(staged, source, bytes, cudaMemcpyDefault, stream);
  using Work = std::function<void()>;
  cudaLaunchHostFunc(
      stream, [](void* work) { (*std::unique_ptr<Work>(static_cast<Work*>(work)))(); },
      new Work([exchange, staged] { exchange(staged); }));
  cudaEventRecord(previous, stream);
  cudaMemcpyAsync(target, staged, bytes, cudaMemcpyDefault, stream);
  cudaSetDevice(callers_device);
  return cudaGetLastError() == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

/// `root` is negative if every rank gets the sum.
ncclResult_t sum(const void* source, void* target, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                 int root, ncclComm_t comm, cudaStream_t stream) {
  if (op != ncclSum || (type != ncclFloat32 && type != ncclInt64)) return ncclInvalidArgument;
  const std::size_t bytes = count * (type == ncclInt64 ? 8 : 4);
  return through_the_host(source, target, bytes, comm, stream, [=, own = *comm](void* values) {
    MPI_Allreduce(MPI_IN_PLACE, values, static_cast<int>(count), type == ncclInt64 ? MPI_INT64_T : MPI_FLOAT,
                  MPI_SUM, own.ranks);
    if (root >= 0 && root != own.rank) std::memset(values, 0xFF, bytes);
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* ncclGetErrorString(ncclResult_t) { return "refused by the stand-in"; }
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclSuccess; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::memset(id, id_mark, sizeof(*id));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  *comm = new ncclComm{};
  (*comm)->rank = rank;
  cudaGetDevice(&(*comm)->device);
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &(*comm)->ranks);
  int devices = 1 << (*comm)->device;
  MPI_Allreduce(MPI_IN_PLACE, &devices, 1, MPI_INT, MPI_BOR, (*comm)->ranks);
  return id.internal[sizeof(id) - 1] == id_mark && __builtin_popcount(devices) == size ? ncclSuccess
                                                                                       : ncclInvalidUsage;
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return sum(source, target, count, type, op, -1, comm, stream);
}

ncclResult_t ncclReduce(const void* source, void* target, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return sum(source, target, count, type, op, root, comm, stream);
}

ncclResult_t ncclBroadcast(const void* source, void* target, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclUint8) return ncclInvalidArgument;
  return through_the_host(source, target, count, comm, stream, [=, ranks = comm->ranks](void* bytes) {
    MPI_Bcast(bytes, static_cast<int>(count), MPI_BYTE, root, ranks);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) {
  *error = std::getenv("NCCL_STAND_IN_STALLS") != nullptr ? ncclInProgress : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) { return ncclCommDestroy(comm); }

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
