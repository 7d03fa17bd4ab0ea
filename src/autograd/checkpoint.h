#pragma once

#include <cstdint>
#include <memory>

#include "autograd/saved.h"

// Checkpoint segments, as the rest of the library meets them.

namespace halftape {

/// The slot for an array that an op needs in backward: it holds the array, unless a segment is open.
/// `cause` is the lineage of the op's inputs. During a replay this may throw, to end the replay early.
std::shared_ptr<SavedTensor> save_for_backward(const Array& array, std::uint64_t cause);

/// Gives a tensor that no op made a lineage of its own, unless a replay would make it again.
void start_lineage(Storage& storage);

/// Whether a replay is about to repeat a write that its forward made to a tensor from outside the segment.
bool write_already_made(const Storage& storage);

/// A switch outside the execution state, such as a module's training mode, that a replay must see as its
/// forward did.
class ReplayedFlag {
 public:
  explicit ReplayedFlag(bool value) : value_(value) {}
  bool get() const;
  void set(bool value);

 private:
  bool value_;
};

}  // namespace halftape
