#pragma once

#include <halftape/tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>

#pragma GCC visibility push(default)
namespace halftape::dist {

struct Place {
  int rank = 0;
  int size = 1;
  /// Among the ranks on this machine.
  int local_rank = 0;
  int local_size = 1;
};

/// Which of a program's collectives a call is, so that ranks can tell when they are in different ones. By
/// default it is the caller's file and line. Calls on several lines that belong together can share a name.
struct CallSite {
  CallSite(const char* name) : text(name) {}
  CallSite(std::string name) : text(std::move(name)) {}
  CallSite(const char* file, int number) : text(file), line(number) {}

  std::string text;
  /// 0 for a name.
  int line = 0;
};

struct RollCalls;
struct ShardRegister;

/// The ranks of one job, as seen from one of them. `join_mpi` gives one; derive from it for an engine of your
/// own.
///
/// Every rank starts the same operations in the same order, from one thread. They work in place on contiguous
/// tensors, on the CPU or on the rank's GPU, which must be left alone until `wait`.
class Group {
 public:
  explicit Group(const Place& place);
  virtual ~Group();
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  const Place& place() const { return place_; }

  /// For `f32`, `f64` and `i64`. Every rank must get the same bits.
  virtual void start_sum(const Tensor& tensor) = 0;
  /// From rank 0, for any type.
  virtual void start_broadcast(const Tensor& tensor) = 0;
  /// Called often while operations are under way, for an engine that moves data only when it is called.
  virtual void progress() {}
  /// Ends all that has been started. On a GPU it is enough that the current stream waits.
  virtual void wait() = 0;
  /// Whether a rank that works on a GPU can also exchange tensors on the CPU. The ranks then check that they
  /// are in the same collective without waiting for their GPUs.
  virtual bool always_takes_cpu_tensors() const { return false; }

  // For shards. `parts[r]` belongs to rank r, and is undefined if that rank has none. By default each part is
  // one `start_sum`, which moves twice the bytes that it has to.

  /// Gives every rank the values of each part's owner. The parts are `i64`.
  virtual void start_gather(const Tensors& parts);
  /// Gives each owner the sum of its part. The other parts may then hold anything.
  virtual void start_scattered_sum(const Tensors& parts);
  /// Makes the current stream wait for the last of those two. If the host goes on, they overlap with compute.
  virtual void let_stream_wait() { wait(); }

  /// For the library's own use.
  RollCalls& roll_calls() const { return *roll_calls_; }
  ShardRegister& shards() const { return *shards_; }

 private:
  Place place_;
  std::unique_ptr<RollCalls> roll_calls_;
  std::unique_ptr<ShardRegister> shards_;
};

// It is an error on every rank if the ranks' tensors differ in shape or type, or if they are not all in the
// same call. After the second, the group refuses all further work.

/// A new tensor: the sum of every rank's `value`.
Tensor all_sum(Group& group, const Tensor& value,
               const CallSite& site = CallSite(__builtin_FILE(), __builtin_LINE()));
/// Gives the tensors rank 0's values. One that is in shards has only one set of values, and stays as it is.
void broadcast(Group& group, const Tensors& tensors,
               const CallSite& site = CallSite(__builtin_FILE(), __builtin_LINE()));

/// Every rank calls this, and only rank 0 runs `work`, which may read tensors that are in shards: to save
/// them, or to generate text. The other ranks send their parts until it returns or throws.
void on_first_rank(Group& group, const std::function<void()>& work);

}  // namespace halftape::dist
#pragma GCC visibility pop
