#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "autograd/node.h"

// Checkpoints, as the rest of the library meets them.

namespace halftape {

bool in_checkpoint();
/// Whether ops are in a checkpoint's forward, where what they save is dropped.
bool is_dropping_saves();
/// Names the innermost checkpoint that this thread is running; 0 is none, and is always open.
std::uint64_t innermost_checkpoint();
bool is_open(std::uint64_t checkpoint);

/// Call for every array that an op in a checkpoint might save. Returns the array's key, which is the
/// same in the forward and in a replay. In a replay it fills the slot with that key, and after the last
/// waiting slot it throws to end the replay.
std::uint64_t show_to_checkpoint(const Array& array, std::uint64_t cause);
/// An empty slot, which a replay of the innermost checkpoint will fill.
std::shared_ptr<SavedTensor> save_as_replay(std::string_view op, const Array& array, std::uint64_t key);

/// Call before a write in place, and skip the write if it returns false. A tensor from outside a checkpoint
/// ends up written once, however often the checkpoint runs.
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
