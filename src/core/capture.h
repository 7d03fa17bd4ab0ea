#pragma once

#include <halftape/device.h>
#include <halftape/random.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

// The capture of a CUDA graph, as the layers below `StepGraph` meet it. While it lasts, work for its stream
// is recorded and not run. Whatever a graph cannot hold interrupts it: what has been recorded is launched,
// and the step goes on eagerly. So a capture never changes what a step does.

namespace halftape {

class Storage;

struct Capture {
  struct Use {
    std::weak_ptr<Storage> storage;
    std::uint64_t first_version = 0;
    bool written = false;
  };

  /// Ends the recording, and launches it.
  void finish();
  /// Queues the graph as if its work were on the streams that it was captured from.
  void launch() const;
  bool includes(const Stream& target) const;

  Stream stream;
  /// `stream`, or a stand-in if that is the default stream, which CUDA cannot capture.
  Stream recorder;
  /// Streams that joined by waiting for it.
  std::vector<Stream> sides = {};
  std::uint64_t id = 0;

  RandomState first_random;
  /// See `DropoutDraw::moved`.
  const RandomState* random_moved = nullptr;
  std::uint64_t first_storage = 0;
  /// By storage id.
  std::map<std::uint64_t, Use> uses = {};

  std::string_view interruption = {};
  /// Null until it is finished, and if CUDA failed.
  std::shared_ptr<void> graph = nullptr;
};

inline thread_local Capture* active_capture = nullptr;

/// `reason` is a literal that follows "the step".
inline void interrupt_capture(std::string_view reason) {
  if (active_capture == nullptr) return;
  active_capture->interruption = reason;
  active_capture->finish();
}

/// The same, where nothing may throw. The capture's owner reports a failure.
void interrupt_capture_quietly(std::string_view reason) noexcept;

}  // namespace halftape
