#pragma once

#include <halftape/tensor.h>

#pragma GCC visibility push(default)
namespace halftape::dist {

struct Place {
  int rank = 0;
  int size = 1;
  /// Among the ranks on this machine.
  int local_rank = 0;
  int local_size = 1;
};

/// The ranks of one job, as seen from one of them. `join_mpi` gives one; derive from it for an engine of your
/// own.
///
/// Every rank starts the same operations in the same order, from one thread. They work in place on contiguous
/// tensors, on the CPU or on the rank's GPU, which must be left alone until `wait`.
class Group {
 public:
  explicit Group(const Place& place);
  virtual ~Group() = default;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  const Place& place() const { return place_; }

  /// For `f32`, `f64` and `i64`. Every rank must get the same bits.
  virtual void start_sum(const Tensor& tensor) = 0;
  /// From rank 0, for any type.
  virtual void start_broadcast(const Tensor& tensor) = 0;
  /// Called often while operations are under way, for an engine that moves data only when it is called.
  virtual void progress() {}
  /// Ends all that has been started. On a GPU the current stream waits, and the host does not.
  virtual void wait() = 0;

 private:
  Place place_;
};

/// A new tensor: the sum of every rank's `value`.
Tensor all_sum(Group& group, const Tensor& value);
/// Gives the tensors rank 0's values. It is an error, on every rank, if their shapes or types differ from
/// its.
void broadcast(Group& group, const Tensors& tensors);

}  // namespace halftape::dist
#pragma GCC visibility pop
