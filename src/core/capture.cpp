#include "core/capture.h"

#include <halftape/error.h>

#include <algorithm>

#include "core/gpu.h"

namespace halftape {

void Capture::finish() {
  active_capture = nullptr;
  graph = gpu::end_capture(recorder, sides);
  launch();
}

void Capture::launch() const {
  for (const Stream& side : sides) gpu::wait(stream, gpu::mark(side));
  gpu::launch_graph(graph, stream);
  for (const Stream& side : sides) gpu::wait(side, gpu::mark(stream));
}

bool Capture::includes(const Stream& target) const {
  return target == stream || std::ranges::find(sides, target) != sides.end();
}

void interrupt_capture_quietly(std::string_view reason) noexcept {
  try {
    interrupt_capture(reason);
  } catch (const Error&) {
    // The capture is left with no graph.
  }
}

}  // namespace halftape
