#pragma once

#include <halftape/dist/group.h>
#include <halftape/memory.h>
#include <halftape/nn/module.h>

#include <cstddef>
#include <memory>

#pragma GCC visibility push(default)
namespace halftape::dist {

struct DataParallelOptions {
  /// Gradients travel together up to this size. A larger one goes alone, and is not copied.
  std::size_t bucket_bytes = 25 * MiB;
  /// The mean over the ranks, or else the sum.
  bool average = true;
  /// Each rank keeps only its part of every matrix, of its gradient and of its optimiser state. A kernel that
  /// reads one gathers it, and every backward pass, plain ones too, sums the gradients to their owners. So
  /// all ranks must run the same ops on the same shapes. For work on one rank, see `on_first_rank`.
  bool shard = false;
};

/// Keeps a model the same on every rank by combining their gradients. An overflow on one rank reaches them
/// all in the sum, so their loss scalers and optimisers agree with no more said.
class DataParallel {
 public:
  /// Broadcasts the parameters, which are FP32 or FP64 and on one device.
  DataParallel(std::shared_ptr<Group> group, Tensors parameters, const DataParallelOptions& options = {});
  /// Broadcasts the model's buffers too.
  DataParallel(std::shared_ptr<Group> group, const nn::Module& model,
               const DataParallelOptions& options = {});

  /// Broadcasts those that are new to it, such as a group added to the optimiser, and combines their
  /// gradients from now on.
  void add(Tensors parameters);

  /// `loss.backward()`, which also combines each bucket of gradients as soon as it is complete. Use it for
  /// the last backward before a step, and the plain one for those that accumulate before it. A parameter is
  /// left with no gradient only if no rank has one. If it fails on one rank, it throws on all.
  void backward(const Tensor& loss);

 private:
  std::shared_ptr<Group> group_;
  Tensors parameters_;
  DataParallelOptions options_;
  bool out_of_step_ = false;
};

}  // namespace halftape::dist
#pragma GCC visibility pop
