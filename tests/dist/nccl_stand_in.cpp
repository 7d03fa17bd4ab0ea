#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nccl.h>

#include <cstdlib>
#include <cstring>

// The calls of NCCL that halftape makes, over MPI, for a simulated GPU. It refuses what NCCL's documentation
// forbids, and like NCCL orders its work only on the stream that it is given.

struct ncclComm {  // NOLINT(readability-identifier-naming): NCCL's name
  MPI_Comm ranks;
  int device;
};

namespace {

constexpr char id_mark = 42;

template <class Exchange>
ncclResult_t through_the_host(const void* source, void* target, std::size_t bytes, ncclComm_t comm,
                              cudaStream_t stream, const Exchange& exchange) {
  cudaPointerAttributes memory{};
  void* staged = nullptr;  // Never freed: the copy back is still queued on return.
  const bool fetched = cudaPointerGetAttributes(&memory, target) == cudaSuccess &&
                       memory.device == comm->device && cudaMallocHost(&staged, bytes) == cudaSuccess &&
                       cudaMemcpyAsync(staged, source, bytes, cudaMemcpyDefault, stream) == cudaSuccess &&
                       cudaStreamSynchronize(stream) == cudaSuccess;
  if (!fetched) return ncclInvalidArgument;
  exchange(staged);
  return cudaMemcpyAsync(target, staged, bytes, cudaMemcpyDefault, stream) == cudaSuccess
             ? ncclSuccess
             : ncclUnhandledCudaError;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* ncclGetErrorString(ncclResult_t) { return "refused by the stand-in"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::memset(id, id_mark, sizeof(*id));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  *comm = new ncclComm{};
  cudaGetDevice(&(*comm)->device);
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &(*comm)->ranks);
  int devices = 1 << (*comm)->device;
  MPI_Allreduce(MPI_IN_PLACE, &devices, 1, MPI_INT, MPI_BOR, (*comm)->ranks);
  return id.internal[sizeof(id) - 1] == id_mark && __builtin_popcount(devices) == size ? ncclSuccess
                                                                                       : ncclInvalidUsage;
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if (op != ncclSum || (type != ncclFloat32 && type != ncclInt64)) return ncclInvalidArgument;
  return through_the_host(source, target, count * (type == ncclInt64 ? 8 : 4), comm, stream,
                          [&](void* values) {
                            MPI_Allreduce(MPI_IN_PLACE, values, static_cast<int>(count),
                                          type == ncclInt64 ? MPI_INT64_T : MPI_FLOAT, MPI_SUM, comm->ranks);
                          });
}

ncclResult_t ncclBroadcast(const void* source, void* target, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclUint8) return ncclInvalidArgument;
  return through_the_host(source, target, count, comm, stream, [&](void* bytes) {
    MPI_Bcast(bytes, static_cast<int>(count), MPI_BYTE, root, comm->ranks);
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
