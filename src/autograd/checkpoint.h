#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "autograd/node.h"

// Checkpoint segments, as the rest of the library meets them.

namespace halftape {

bool in_checkpoint();
/// Whether ops are in a segment's forward, where what they save is dropped.
bool is_dropping_saves();
/// Names the innermost segment that this thread is running; 0 is none, and is always open.
std::uint64_t innermost_segment();
bool is_open(std::uint64_t segment);
/// Null outside a segment's forward.
std::shared_ptr<const SegmentMark> innermost_segment_mark();

/// The slot for an array that `op` may need in backward: null unless `needed`, and empty inside a segment or
/// under a `SavePolicy` that drops it.
/// `cause` is a hash of the op, its inputs and which of its saves this is. A replay takes what it is waiting
/// for, needed or not, and throws to end itself once it has it all.
std::shared_ptr<SavedTensor> save_for_backward(std::string_view op, const Array& array, std::uint64_t cause,
                                               bool needed);

/// Call before a write in place, and skip the write if it returns false. A tensor from outside a segment
/// ends up written once, however often the segment runs.
bool prepare_write(const Array& target);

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
