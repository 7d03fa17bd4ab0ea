#include "dist/mpi_operation.h"

#include <algorithm>
#include <utility>

#include "core/hash.h"
#include "dist/mpi_check.h"

namespace halftape::dist {

MpiOperation::MpiOperation(Kind kind, Tensor tensor, int root, MPI_Comm control)
    : kind_(kind), tensor_(std::move(tensor)), root_(root) {
  const auto hash = static_cast<std::int64_t>(hash_all(kind, root, tensor_.dtype(), tensor_.numel()));
  signature_ = {hash, ~hash};
  check_mpi(MPI_Iallreduce(MPI_IN_PLACE, signature_.data(), 2, MPI_INT64_T, MPI_MAX, control,
                           &requests_.emplace_back()),
            "an exchange with the other ranks");
}

MpiOperation::Stage MpiOperation::advance(MPI_Comm data) {
  while (stage_ == Stage::comparing || stage_ == Stage::sending) {
    int finished = 0;
    check_mpi(
        MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &finished, MPI_STATUSES_IGNORE),
        "an exchange with the other ranks");
    if (finished == 0) break;
    requests_.clear();
    stage_ = stage_ == Stage::sending          ? Stage::done
             : signature_[0] == ~signature_[1] ? Stage::sending
                                               : Stage::mismatched;
    if (stage_ == Stage::sending) send(data);
  }
  return stage_;
}

void MpiOperation::send(MPI_Comm data) {
  constexpr std::size_t most_bytes = 1 << 30;  // MPI counts in 32 bits.
  const DType dtype = tensor_.dtype();
  MPI_Datatype summed = dtype == DType::f32 ? MPI_FLOAT : dtype == DType::f64 ? MPI_DOUBLE : MPI_INT64_T;
  int rank = 0;
  check_mpi(MPI_Comm_rank(data, &rank), "MPI_Comm_rank");
  for (std::size_t first = 0; first < tensor_.nbytes(); first += most_bytes) {
    void* part = static_cast<char*>(tensor_.data_ptr()) + first;
    const auto bytes = static_cast<int>(std::min(most_bytes, tensor_.nbytes() - first));
    MPI_Request* request = &requests_.emplace_back(MPI_REQUEST_NULL);
    const int count = bytes / static_cast<int>(size_of(dtype));
    if (kind_ == Kind::sum)
      check_mpi(MPI_Iallreduce(MPI_IN_PLACE, part, count, summed, MPI_SUM, data, request), "a sum");
    else if (kind_ == Kind::sum_to_root)
      check_mpi(MPI_Ireduce(rank == root_ ? MPI_IN_PLACE : part, rank == root_ ? part : nullptr, count,
                            summed, MPI_SUM, root_, data, request),
                "a sum");
    else
      check_mpi(MPI_Ibcast(part, bytes, MPI_BYTE, root_, data, request), "a broadcast");
  }
}

std::string MpiOperation::describe() const {
  return concat(kind_ == Kind::broadcast ? "a broadcast of " : "a sum of ", tensor_.dtype(), ' ',
                tensor_.shape());
}

}  // namespace halftape::dist
