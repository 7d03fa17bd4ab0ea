#include <halftape/step_graph.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>

#include "array/array.h"
#include "autograd/node.h"
#include "core/capture.h"
#include "core/check.h"
#include "core/dry.h"
#include "core/gpu.h"
#include "core/lasting.h"
#include "core/observer.h"
#include "graph/assumptions.h"
#include "graph/graph_memory.h"
#include "saving/checkpoint.h"

namespace halftape {
namespace {

std::atomic<std::uint64_t> captures_made = 0;
constexpr std::string_view memory_taken = "used memory that is now taken";

/// What a step's host code finds around it.
struct Surroundings {
  explicit Surroundings(Device device) : stream(current_stream(device)) {}
  bool operator==(const Surroundings&) const = default;

  Stream stream;
  std::uint64_t switches = switches_revision().number();
  bool grad_enabled = execution_state().grad_enabled;
  AutocastState autocast = execution_state().autocast;
  SavePolicy saving = save_policy();
};

struct StorageIds {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

/// One captured run of a step.
class Recording {
 public:
  Recording(const Surroundings& around, const Array& random_moved, bool lends_memory)
      : around_(around),
        memory_(*Pool::of(around.stream.device()), lends_memory),
        pinned_memory_(*Pool::pinned_for(around.stream.device()), lends_memory),
        random_moved_(random_moved),
        capture_{.stream = around.stream,
                 .recorder = around.stream.native() != nullptr ? around.stream
                                                               : Stream::create(around.stream.device()),
                 .id = ++captures_made,
                 .first_random = random_state(),
                 .random_moved = random_moved.buffer().as<RandomState>(),
                 .first_storage = Storage::next_id()} {}

  /// Does the step, once. Returns why it cannot be replayed; nothing if it can.
  std::string_view record(const std::function<void()>& step, StorageIds from_last_run) {
    send_random_state();
    gpu::begin_capture(capture_.recorder);
    active_capture = &capture_;
    Assumptions assumptions;
    try {
      step();
    } catch (...) {
      interrupt_capture_quietly("throws");
      throw;
    }
    if (active_capture != nullptr) capture_.finish();
    check(capture_.graph != nullptr, "StepGraph: CUDA could not capture the step, so some of it has not run");
    memory_.end_recording();
    pinned_memory_.end_recording();
    draws_ = random_state().position - capture_.first_random.position;

    // Its temporary tensors are gone, and only their places matter.
    std::erase_if(capture_.uses, [&](const auto& entry) {
      return entry.first >= capture_.first_storage && entry.second.storage.expired();
    });
    tests_ = assumptions.tests_of_tensors();
    settings_ = assumptions.tests_of_settings();
    if (!capture_.interruption.empty()) return capture_.interruption;
    for (auto& [id, use] : capture_.uses) {
      const std::shared_ptr<Storage> storage = use.storage.lock();
      // As in `total = total + x`: each run reads another tensor, but a graph would always read this one.
      const bool lasting = storage && (storage->category() == MemoryCategory::weights ||
                                       storage->category() == MemoryCategory::optimizer);
      if (id >= from_last_run.begin && id < from_last_run.end && !lasting)
        return "reads a tensor that its last run made";
      use.written = storage && (id >= capture_.first_storage || storage->version() != use.first_version);
    }
    return {};
  }

  /// Does the step again, or returns why it cannot.
  std::string_view replay(const Surroundings& around) {
    if (around != around_ ||
        !std::ranges::all_of(settings_, [](const auto& entry) { return entry.second(); }))
      return "runs with other settings";
    if (!std::ranges::all_of(tests_, [](const auto& holds) { return holds(); }))
      return "finds other gradients, or parameters frozen";
    if (std::ranges::any_of(capture_.uses, [](const auto& entry) { return entry.second.storage.expired(); }))
      return "used a tensor that is gone";
    const std::unique_lock on_device(memory_, std::try_to_lock);
    const std::unique_lock on_host(pinned_memory_, std::try_to_lock);
    if (!on_device || !on_host) return memory_taken;

    if (draws_ > 0) send_random_state();
    capture_.launch();
    execution_state().random.position += draws_;
    for (const auto& [id, use] : capture_.uses) {
      const std::shared_ptr<Storage> storage = use.written ? use.storage.lock() : nullptr;
      if (storage) storage->mark_written();
    }
    return {};
  }

 private:
  void send_random_state() const {
    const RandomState now = random_state();
    const RandomState moved{now.seed - capture_.first_random.seed,
                            now.position - capture_.first_random.position};
    gpu::copy(random_moved_.buffer().data, &moved, sizeof(moved), capture_.stream);
  }

  Surroundings around_;
  GraphMemory memory_;
  GraphMemory pinned_memory_;
  Array random_moved_;
  Capture capture_;
  std::vector<Assumptions::Test> tests_;
  std::map<const void*, Assumptions::Test> settings_;
  std::uint64_t draws_ = 0;
};

}  // namespace

struct StepGraph::State {
  bool try_replay(const Surroundings& around) {
    if (!recording) return false;
    if (const std::string_view obstacle = recording->replay(around); !obstacle.empty()) {
      give_up(obstacle);
      return false;
    }
    ++stats.replays;
    patience = 0;
    return true;
  }

  void capture(const Surroundings& around) {
    auto fresh = std::make_unique<Recording>(around, random_moved, lends_memory);
    if (const std::string_view obstacle = fresh->record(step, from_last_run); !obstacle.empty())
      return give_up(obstacle);
    recording = std::move(fresh);
    ++stats.captures;
    stats.obstacle.clear();
  }

  /// A capture costs several steps' launches, so each one that is never replayed doubles the wait for the
  /// next.
  void give_up(std::string_view obstacle) {
    recording.reset();
    lends_memory &= obstacle != memory_taken;
    stats.obstacle = concat("the step ", obstacle);
    runs_before_capture = patience = std::max<std::int64_t>(1, 2 * patience);
  }

  std::function<void()> step;
  Device device;
  /// Made in a dry run too, which so counts it.
  Array random_moved;
  std::unique_ptr<Recording> recording = nullptr;
  /// A first run fills the pool, and makes the state and the matmul choices that later ones find.
  std::int64_t runs_before_capture = 1;
  std::int64_t patience = 0;
  /// Until the program turns out to keep tensors that it makes between steps.
  bool lends_memory = true;
  StorageIds from_last_run = {};
  StepGraphStats stats = {};
};

StepGraph::StepGraph(std::function<void()> step, Device device) {
  check(step != nullptr, "StepGraph: expected a step to call");
  const std::int64_t bytes = device.is_cuda() ? sizeof(RandomState) : 0;
  state_ = std::make_unique<State>(
      State{std::move(step), device, Array::empty({bytes}, DType::u8, device, MemoryCategory::optimizer)});
}

StepGraph::StepGraph(StepGraph&& other) noexcept = default;
StepGraph& StepGraph::operator=(StepGraph&& other) noexcept = default;
StepGraph::~StepGraph() = default;

StepGraph::State& StepGraph::state() const {
  check(state_ != nullptr, "StepGraph: this graph has been moved from");
  return *state_;
}

void StepGraph::operator()() {
  State& own = state();
  if (dry_state != nullptr) return own.step();
  const bool eligible = own.device.is_cuda() && active_capture == nullptr && !in_checkpoint() &&
                        !Observer::any_needs(&ObserverNeeds::values);
  const Surroundings around(own.device);
  if (eligible && own.try_replay(around)) return;
  ++own.stats.runs;
  if (eligible && own.runs_before_capture == 0) return own.capture(around);
  const std::uint64_t first_storage = Storage::next_id();
  own.step();
  own.from_last_run = {first_storage, Storage::next_id()};
  if (eligible) --own.runs_before_capture;
}

void StepGraph::reset() {
  state().recording.reset();
  state().runs_before_capture = 1;
  state().patience = 0;
}

const StepGraphStats& StepGraph::stats() const { return state().stats; }

}  // namespace halftape
