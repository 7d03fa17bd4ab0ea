#include "saving/checkpoint.h"

#include <halftape/checkpoint.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <unordered_map>
#include <vector>

#include "core/check.h"
#include "core/state.h"
#include "saving/casts.h"
#include "saving/saving.h"
#include "saving/snapshots.h"

// A segment's forward records the ordinary graph, but leaves its saved slots empty. When backward reaches one
// of them, the segment runs its function again and fills each slot with the tensor that has the same lineage.
// So backward walks the same nodes in the same order as without the checkpoint, and gives the same bits; and
// a replay that computes anything else leaves a slot empty, which is an error.

namespace halftape {
namespace {

using Flags = std::map<const ReplayedFlag*, bool>;

/// Ends a replay. It is no std::exception, so that user code which handles errors lets it pass.
struct ReplayComplete {};

class CheckpointSegment;

std::atomic<std::uint64_t> frames_made = 0;

/// A segment that this thread is running, forward or again.
struct Frame {
  /// Tells apart saves whose lineage is the same, by their order.
  std::uint64_t key_for(std::uint64_t lineage) { return hash_combine(lineage, occurrences[lineage]++); }

  std::shared_ptr<CheckpointSegment> segment;
  /// Null for a replay, which is cut off from whatever else is open.
  Frame* outer = nullptr;
  std::uint64_t first_new_storage = Storage::next_id();
  std::uint64_t first_new_node = Node::next_sequence();
  std::unordered_map<std::uint64_t, std::uint64_t> occurrences = {};

  bool replaying = false;
  bool rolled_back = false;
  std::int64_t slots_waiting = 0;
  Flags flags = {};
  std::uint64_t id = ++frames_made;
};

thread_local Frame* innermost_frame = nullptr;

Frame* enclosing_replay() {
  Frame* frame = innermost_frame;
  while (frame != nullptr && !frame->replaying) frame = frame->outer;
  return frame;
}

class CheckpointSegment final : public Restorer, public std::enable_shared_from_this<CheckpointSegment> {
 public:
  CheckpointSegment(const Tensors& inputs, std::function<void(const Tensors&)> function)
      : function_(std::move(function)),
        autocast_(execution_state().autocast),
        random_(execution_state().random),
        saving_(save_policy()),
        module_(execution_state().module),
        mark_(std::make_shared<SegmentMark>(SegmentMark{innermost_segment_mark(), Storage::next_id()})) {
    for (const Tensor& input : inputs) {
      Input& kept = inputs_.emplace_back();
      if (!input.defined()) continue;
      kept = {save_for_backward("checkpoint", array_of(input), 0, true), input.impl().weak_from_this(),
              input.requires_grad()};
      mark_->inputs.push_back(kept.slot);
    }
  }

  std::shared_ptr<SavedTensor> add_empty_slot(std::uint64_t key, std::string_view op, const Array& array) {
    auto slot = std::make_shared<SavedTensor>(array, shared_from_this());
    slots_.emplace(key, Slot{slot, std::string(op), slots_.size()});
    return slot;
  }

  /// Returns whether a slot was waiting for it.
  bool refill(std::uint64_t key, const Array& array) const {
    const auto found = slots_.find(key);
    if (found == slots_.end() || !found->second.is_waiting()) return false;
    found->second.saved.lock()->set(array);
    return true;
  }

  void note_flag(const ReplayedFlag* flag, bool value) { flags_.try_emplace(flag, value); }
  Snapshots& snapshots() { return snapshots_; }
  std::shared_ptr<const SegmentMark> mark() const { return mark_; }

  void prefetch() override {
    if (std::exchange(prefetched_, true)) return;
    for (const Input& input : inputs_) {
      if (input.slot) input.slot->prefetch();
    }
  }

  void restore(SavedTensor&, std::string_view) override {
    const Tensors inputs = restore_inputs();
    // The usual function writes to nothing outside itself, so it has no snapshots and skips to the plain
    // replay.
    if (!snapshots_.empty()) {
      const Snapshots::Rollback rollback(snapshots_);
      replay(inputs, true);
    }
    // A function that guards its writes with is_recomputing() expects to find them already made.
    if (first_waiting() != nullptr) replay(inputs, false);
    if (const Slot* missing = first_waiting()) {
      const Array layout = missing->saved.lock()->layout();
      fail("checkpoint: the replay did not reproduce the ", layout.dtype(), ' ', layout.shape(),
           " tensor that ", missing->op,
           " saved: the function gave another shape, type or value, or a tensor that it reads has been "
           "written in place, replaced or frozen since the forward");
    }
  }

 private:
  struct Input {
    std::shared_ptr<SavedTensor> slot;
    /// If the tensor is still alive the replay gets that very one, since the function may compare handles.
    std::weak_ptr<TensorImpl> identity;
    bool requires_grad = false;
  };

  struct Slot {
    std::weak_ptr<SavedTensor> saved;
    std::string op;
    std::size_t order;

    bool is_waiting() const {
      const std::shared_ptr<SavedTensor> alive = saved.lock();
      return alive && !alive->has_value();
    }
  };

  const Slot* first_waiting() const {
    const Slot* first = nullptr;
    for (const auto& [key, slot] : slots_) {
      if (slot.is_waiting() && (first == nullptr || slot.order < first->order)) first = &slot;
    }
    return first;
  }

  Tensors restore_inputs() const {
    std::map<std::weak_ptr<TensorImpl>, Tensor, std::owner_less<>> by_identity;
    Tensors tensors;
    for (const Input& input : inputs_) {
      Tensor& tensor = by_identity.try_emplace(input.identity, input.identity.lock()).first->second;
      if (input.slot) {
        const Array& array = input.slot->get("checkpoint");
        if (!tensor.defined())
          tensor = make_tensor(array, input.requires_grad ? stand_in_edge(array) : Edge());
        input.slot->drop_if_restorable();
      }
      tensors.push_back(tensor);
    }
    return tensors;
  }

  /// The replay's own graph is thrown away. This only makes its ops take the paths that they took before.
  static Edge stand_in_edge(const Array& array) {
    Edge edge{Node::make("checkpoint input")};
    edge.node->outputs = {TensorMeta::of(array)};
    return edge;
  }

  void replay(const Tensors& inputs, bool rolled_back) {
    Frame frame{
        .segment = shared_from_this(), .replaying = true, .rolled_back = rolled_back, .flags = flags_};
    frame.slots_waiting =
        std::ranges::count_if(slots_, [](const auto& entry) { return entry.second.is_waiting(); });
    const ScopedValue current(innermost_frame, &frame);
    const ScopedValue random(execution_state().random, random_);
    const ScopedValue module(execution_state().module, module_);
    const SaveScope saving(saving_);
    const AutocastScope autocast(autocast_);
    const GradMode recording(true);
    try {
      function_(inputs);
    } catch (const ReplayComplete&) {
      // The rest of the function makes nothing that backward needs.
    }
  }

  std::function<void(const Tensors&)> function_;
  AutocastState autocast_;
  RandomState random_;
  SavePolicy saving_;
  const void* module_;
  std::shared_ptr<SegmentMark> mark_;
  bool prefetched_ = false;
  Flags flags_;
  Snapshots snapshots_;
  std::vector<Input> inputs_;
  std::unordered_map<std::uint64_t, Slot> slots_;
};

}  // namespace

bool in_checkpoint() { return innermost_frame != nullptr; }
bool is_dropping_saves() { return in_checkpoint() && !innermost_frame->replaying; }
std::uint64_t innermost_segment() { return in_checkpoint() ? innermost_frame->id : 0; }

std::shared_ptr<const SegmentMark> innermost_segment_mark() {
  return is_dropping_saves() ? innermost_frame->segment->mark() : nullptr;
}

bool is_open(std::uint64_t segment) {
  const Frame* frame = innermost_frame;
  while (frame != nullptr && frame->id != segment) frame = frame->outer;
  return frame != nullptr || segment == 0;
}

bool is_recomputing() { return enclosing_replay() != nullptr; }

bool is_older_than_replay(const Node& node) {
  return is_recomputing() && node.sequence < enclosing_replay()->first_new_node;
}

std::uint64_t show_to_segment(const Array& array, std::uint64_t cause) {
  Frame& frame = *innermost_frame;
  const std::uint64_t key = frame.key_for(hash_combine(cause, array.lineage()));
  if (frame.replaying) {
    if (frame.segment->refill(key, array)) --frame.slots_waiting;
    if (frame.slots_waiting == 0) throw ReplayComplete();
  }
  return key;
}

std::shared_ptr<SavedTensor> save_as_replay(std::string_view op, const Array& array, std::uint64_t key) {
  return innermost_frame->segment->add_empty_slot(key, op, array);
}

bool prepare_write(const Array& target) {
  for (Frame* frame = innermost_frame; frame != nullptr; frame = frame->outer) {
    if (target.storage().id() >= frame->first_new_storage) break;
    if (frame->replaying) return frame->rolled_back && frame->segment->snapshots().has(target.storage());
    frame->segment->snapshots().take(target.shared_storage());
  }
  return true;
}

bool ReplayedFlag::get() const {
  Frame* replay = enclosing_replay();
  const bool value = replay != nullptr ? replay->flags.try_emplace(this, value_).first->second : value_;
  for (Frame* frame = innermost_frame; frame != replay; frame = frame->outer)
    frame->segment->note_flag(this, value);
  return value;
}

void ReplayedFlag::set(bool value) {
  get();  // Open segments note the value that their replays must start from.
  Frame* replay = enclosing_replay();
  (replay != nullptr ? replay->flags[this] : value_) = value;
}

struct detail::CheckpointScope::State {
  explicit State(std::shared_ptr<CheckpointSegment> segment)
      : frame{std::move(segment), innermost_frame}, current(innermost_frame, &frame) {}

  Frame frame;
  ScopedValue<Frame*> current;
};

detail::CheckpointScope::CheckpointScope(const Tensors& inputs, std::function<void(const Tensors&)> replay)
    : state_(std::make_unique<State>(std::make_shared<CheckpointSegment>(inputs, std::move(replay)))) {}

detail::CheckpointScope::~CheckpointScope() = default;

}  // namespace halftape
