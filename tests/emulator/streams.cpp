#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <set>
#include <vector>

#include "emulator/guarded_memory.h"
#include "emulator/runtime.h"

// Streams, events and graphs. Work runs as late as CUDA allows, so that a missing wait gives wrong data.

using namespace halftape::emulator;

namespace {

using Clock = std::chrono::steady_clock;
using Tasks = std::vector<Task>;

struct Queue {
  std::size_t submitted() const { return started + waiting.size(); }
  void finish() { run_until(submitted()); }

  void run_until(std::size_t count) {
    while (started < count) {
      const Task next = std::move(waiting.front());
      waiting.pop_front();
      ++started;
      next();
    }
  }

  std::deque<Task> waiting;
  std::size_t started = 0;
};

/// The order in which tasks were captured is one in which they may run.
struct Capture {
  cudaStream_t origin = nullptr;
  Tasks tasks = {};
  bool invalidated = false;
};

/// Where a stream has got to.
struct Progress {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::shared_ptr<Capture> capture = nullptr;
  /// The captured tasks that come before this point.
  std::set<std::size_t> follows = {};
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the runtime's names for what its handles point to
struct CUstream_st : Progress {
  int device = current_device;
};

struct CUevent_st : Progress {
  std::size_t count = 0;
  /// Null if it is not timed.
  std::shared_ptr<Clock::time_point> time;
};

struct CUgraph_st {
  std::shared_ptr<const Tasks> tasks;
};

struct CUgraphExec_st : CUgraph_st {};
// NOLINTEND(readability-identifier-naming)

namespace {

/// First comes each device's default stream.
auto& streams = *new std::vector{new CUstream_st{{}, 0}, new CUstream_st{{}, 1}};
static_assert(device_count == 2);

CUstream_st& stream_of(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) return *streams[current_device];
  require(std::ranges::count(streams, handle) == 1, cudaErrorInvalidResourceHandle);
  return *handle;
}

/// What a graph cannot hold also spoils the capture.
void refuse_in_capture(const Progress& progress, cudaError_t error = cudaErrorStreamCaptureUnsupported) {
  if (progress.capture) progress.capture->invalidated = true;
  require(!progress.capture, error);
}

}  // namespace

void halftape::emulator::submit(cudaStream_t stream, Task task) {
  CUstream_st& target = stream_of(stream);
  require(target.device == current_device, cudaErrorInvalidResourceHandle);
  if (!target.capture) return target.queue->waiting.push_back(std::move(task));
  target.follows.insert(target.capture->tasks.size());
  target.capture->tasks.push_back(std::move(task));
}

void halftape::emulator::finish_stream(cudaStream_t stream) {
  const CUstream_st& target = stream_of(stream);
  refuse_in_capture(target);
  target.queue->finish();
}

/// The newest stream goes first, against the order in which work was most likely submitted.
void halftape::emulator::finish_device(int device) {
  std::for_each(streams.rbegin(), streams.rend(), [&](const auto& stream) {
    if (stream->device == device) stream->queue->finish();
  });
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return runtime_call([&] {
    require(flags == cudaStreamNonBlocking, cudaErrorNotSupported);
    *stream = streams.emplace_back(new CUstream_st);
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call([&] {
    finish_stream(stream);
    std::erase(streams, stream);
    delete stream;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call([&] { finish_stream(stream); });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call([] {
    for (cudaStream_t stream : streams) {
      if (stream->device == current_device) refuse_in_capture(*stream);
    }
    finish_device(current_device);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return runtime_call([&] { submit(stream, [=] { function(argument); }); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return runtime_call([&] {
    *event = new CUevent_st;
    if ((flags & cudaEventDisableTiming) == 0) (*event)->time = std::make_shared<Clock::time_point>();
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call([&] { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call([&] {
    if (event->time) submit(stream, [time = event->time] { *time = Clock::now(); });
    static_cast<Progress&>(*event) = stream_of(stream);
    event->count = event->queue->submitted();
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call([&] {
    refuse_in_capture(*event, cudaErrorCapturedEvent);
    event->queue->run_until(event->count);
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call([&] {
    require(start->time && end->time, cudaErrorInvalidResourceHandle);
    require(start->queue->started >= start->count && end->queue->started >= end->count, cudaErrorNotReady);
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return runtime_call([&] {
    CUstream_st& waiter = stream_of(stream);
    if (waiter.capture != event->capture) refuse_in_capture(waiter, cudaErrorStreamCaptureIsolation);
    const Task catch_up = [queue = event->queue, count = event->count] { queue->run_until(count); };
    if (!event->capture) return waiter.queue->waiting.push_back(catch_up);
    require(event->capture->origin != nullptr, cudaErrorCapturedEvent);
    require(stream != nullptr, cudaErrorStreamCaptureImplicit);
    waiter.capture = event->capture;
    waiter.follows.insert(event->follows.begin(), event->follows.end());
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime_call([&] {
    require(mode == cudaStreamCaptureModeRelaxed, cudaErrorNotSupported);
    require(stream != nullptr, cudaErrorStreamCaptureUnsupported);
    require(!stream_of(stream).capture, cudaErrorIllegalState);
    stream->capture = std::make_shared<Capture>(Capture{stream});
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return runtime_call([&] {
    const std::shared_ptr<Capture> capture = stream_of(stream).capture;
    require(capture && capture->origin == stream, cudaErrorStreamCaptureUnmatched);
    const bool joined = stream->follows.size() == capture->tasks.size();
    capture->origin = nullptr;
    for (cudaStream_t member : streams) {
      if (member->capture == capture) static_cast<Progress&>(*member) = {member->queue};
    }
    require(!capture->invalidated, cudaErrorStreamCaptureInvalidated);
    require(joined, cudaErrorStreamCaptureUnjoined);
    *graph = new CUgraph_st{std::make_shared<Tasks>(std::move(capture->tasks))};
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return runtime_call([&] { *executable = new CUgraphExec_st{*graph}; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return runtime_call([&] {
    submit(stream, [tasks = executable->tasks] {
      for (const Task& task : *tasks) task();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call([&] { delete graph; });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return runtime_call([&] { delete executable; });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
