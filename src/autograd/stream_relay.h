#pragma once

#include <halftape/device.h>

#include <algorithm>
#include <vector>

#include "core/state.h"

namespace halftape {

/// Moves a backward pass to the stream on which each op ran forward. Each stream waits for the one before,
/// and the caller's for the last, so gradients are ordered as if there had been only one.
class StreamRelay {
 public:
  StreamRelay() = default;
  StreamRelay(const StreamRelay&) = delete;
  StreamRelay& operator=(const StreamRelay&) = delete;

  ~StreamRelay() {
    for (const Stream& original : originals_) {
      try {
        hand_over(original);
      } catch (const std::exception&) {
        // The device has failed, and its next use will say so.
      }
    }
  }

  void continue_on(const Stream& stream) {
    const Device device = stream.device();
    if (device.is_cpu() || stream == current_stream(device)) return;
    if (std::ranges::find(originals_, device, &Stream::device) == originals_.end()) {
      originals_.push_back(current_stream(device));
    }
    hand_over(stream);
  }

 private:
  static void hand_over(const Stream& stream) {
    const Stream previous = current_stream(stream.device());
    execution_state().streams.on(stream.device()) = stream;
    stream.wait(previous);
  }

  std::vector<Stream> originals_;
};

}  // namespace halftape
