#pragma once

#include <halftape/tensor.h>
#include <mpi.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace halftape::dist {

/// One exchange of a CPU tensor. MPI would hang or mix the bytes if the ranks' operations differed,
/// so they first compare notes on a second communicator. It must not move while MPI is at work on it.
class MpiOperation {
 public:
  enum class Kind { sum, sum_to_root, broadcast };
  enum class Stage { comparing, mismatched, sending, done };

  MpiOperation(Kind kind, Tensor tensor, int root, MPI_Comm control);
  MpiOperation(const MpiOperation&) = delete;
  MpiOperation& operator=(const MpiOperation&) = delete;

  /// Goes as far as it can without waiting. Call it only once all earlier operations have got to `sending`.
  Stage advance(MPI_Comm data);
  Stage stage() const { return stage_; }
  std::string describe() const;

 private:
  void send(MPI_Comm data);

  Kind kind_;
  Tensor tensor_;
  int root_;
  Stage stage_ = Stage::comparing;
  /// A hash and its complement. Their maxima over the ranks are still complements only if all agree.
  std::array<std::int64_t, 2> signature_;
  std::vector<MPI_Request> requests_;
};

}  // namespace halftape::dist
