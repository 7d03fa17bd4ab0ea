#include "saving/checkpoint.h"

#include <halftape/replay.h>
#include <halftape/tuning.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <unordered_map>
#include <vector>

#include "autograd/site.h"
#include "core/check.h"
#include "core/state.h"
#include "saving/casts.h"
#include "saving/region.h"
#include "saving/saving.h"
#include "saving/snapshots.h"

// A checkpoint's forward records the ordinary graph, but leaves its saved slots empty. When backward reaches
// an empty slot, the checkpoint runs its function again, and each save of that replay fills the slot with the
// same key. A key is a hash of the saving op, the array's lineage and a count of repeats.
//
// Backward therefore walks the same nodes in the same order as without the checkpoint, and gives the same
// bits. A replay that computes anything else makes other keys. It leaves a slot empty, which is an error.

namespace halftape {
namespace {

using Flags = std::map<const ReplayedFlag*, bool>;

/// Ends a replay. It is no std::exception, so that user code which handles errors lets it pass.
struct ReplayComplete {};

class Checkpoint;

std::atomic<std::uint64_t> frames_made = 0;

/// One call of a checkpoint's function on this thread: its forward, or a replay.
struct Frame {
  /// Tells apart saves that have the same hash, by their order.
  std::uint64_t key_for(std::uint64_t save_hash) { return hash_combine(save_hash, occurrences[save_hash]++); }

  std::shared_ptr<Checkpoint> checkpoint;
  /// The enclosing frame. Null for a replay, which must not affect the frames that are open around it.
  Frame* outer = nullptr;
  std::uint64_t first_new_storage = Storage::next_id();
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

class Checkpoint final : public Restorer, public std::enable_shared_from_this<Checkpoint> {
 public:
  Checkpoint(const Tensors& inputs, std::function<void(const Tensors&)> function)
      : function_(std::move(function)),
        autocast_(execution_state().autocast),
        random_(execution_state().random),
        saving_(save_policy()),
        allows_tf32_(allow_tf32()),
        region_(Region::innermost_label()) {
    const auto mark =
        std::make_shared<CheckpointMark>(CheckpointMark{Site::current().checkpoint, Storage::next_id()});
    site_ = Site::with(execution_state().site, &Site::checkpoint, mark);
    for (const Tensor& input : inputs) {
      Input& kept = inputs_.emplace_back();
      if (!input.defined()) continue;
      kept = {save_for_backward("checkpoint", array_of(input), 0, true), input.impl().weak_from_this(),
              input.requires_grad()};
      mark->inputs.push_back(kept.slot);
    }
  }

  std::shared_ptr<SavedTensor> add_empty_slot(std::uint64_t key, std::string_view op, const Array& array) {
    auto slot = std::make_shared<SavedTensor>(array, shared_from_this());
    slots_.emplace(key, Slot{slot, std::string(op), slots_.size()});
    return slot;
  }

  /// Puts the array in the slot with that key. Returns false if no such slot is waiting.
  bool refill(std::uint64_t key, const Array& array) const {
    const auto found = slots_.find(key);
    if (found == slots_.end() || !found->second.is_waiting()) return false;
    found->second.saved.lock()->set(array);
    return true;
  }

  void note_flag(const ReplayedFlag* flag, bool value) { flags_.try_emplace(flag, value); }
  Snapshots& snapshots() { return snapshots_; }
  const std::shared_ptr<const Site>& site() const { return site_; }

  void prefetch() override {
    if (std::exchange(prefetched_, true)) return;
    for (const Input& input : inputs_) {
      if (input.slot) input.slot->prefetch();
    }
  }

  void restore(SavedTensor&, std::string_view) override {
    const Tensors inputs = restore_inputs();
    // The rare case: the forward wrote in place to an outside tensor, such as a running statistic. The replay
    // must see the old values, so they are put back while it runs.
    if (!snapshots_.empty()) {
      const Snapshots::Rollback rollback(snapshots_);
      replay(inputs, true);
    }
    // The usual case. It is also the second try for a function that skips its writes under is_recomputing(),
    // and so needs the new values.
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
    /// If the input is still alive, the replay gets the same handle, since the function may call `is_same`.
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

  /// An edge makes the input require a gradient, so that the replay's ops save what they saved in the
  /// forward. Backward never walks it.
  static Edge stand_in_edge(const Array& array) {
    Edge edge{std::make_shared<Node>("checkpoint input")};
    edge.node->outputs.push_back(TensorMeta::of(array));
    return edge;
  }

  void replay(const Tensors& inputs, bool rolled_back) {
    Frame frame{
        .checkpoint = shared_from_this(), .replaying = true, .rolled_back = rolled_back, .flags = flags_};
    frame.slots_waiting =
        std::ranges::count_if(slots_, [](const auto& entry) { return entry.second.is_waiting(); });
    const ScopedValue current(innermost_frame, &frame);
    const ScopedValue random(execution_state().random, random_);
    const ScopedValue replay(execution_state().replay,
                             std::optional(Replay{Node::next_sequence(), allows_tf32_}));
    const ScopedValue site(execution_state().site, site_);
    const Region region(region_);
    const SaveScope saving(saving_);
    const AutocastScope autocast(autocast_);
    const GradMode recording(true);
    Observer::tell(&Observer::on_replay_start);
    try {
      function_(inputs);
    } catch (const ReplayComplete&) {
      // The rest of the function makes nothing that backward needs.
    }
    Observer::tell(&Observer::on_replay_end);
  }

  std::function<void(const Tensors&)> function_;
  AutocastState autocast_;
  RandomState random_;
  SavePolicy saving_;
  bool allows_tf32_;
  Region::Label region_;
  std::shared_ptr<const Site> site_;
  bool prefetched_ = false;
  Flags flags_;
  Snapshots snapshots_;
  std::vector<Input> inputs_;
  std::unordered_map<std::uint64_t, Slot> slots_;
};

}  // namespace

bool in_checkpoint() { return innermost_frame != nullptr; }
bool is_dropping_saves() { return in_checkpoint() && !innermost_frame->replaying; }
std::uint64_t innermost_checkpoint() { return in_checkpoint() ? innermost_frame->id : 0; }

bool is_open(std::uint64_t checkpoint) {
  const Frame* frame = innermost_frame;
  while (frame != nullptr && frame->id != checkpoint) frame = frame->outer;
  return frame != nullptr || checkpoint == 0;
}

bool is_recomputing() { return execution_state().replay.has_value(); }

std::uint64_t show_to_checkpoint(const Array& array, std::uint64_t cause) {
  Frame& frame = *innermost_frame;
  const std::uint64_t key = frame.key_for(hash_combine(cause, array.lineage()));
  if (frame.replaying) {
    if (frame.checkpoint->refill(key, array)) --frame.slots_waiting;
    if (frame.slots_waiting == 0) throw ReplayComplete();  // `Checkpoint::replay` catches it.
  }
  return key;
}

std::shared_ptr<SavedTensor> save_as_replay(std::string_view op, const Array& array, std::uint64_t key) {
  return innermost_frame->checkpoint->add_empty_slot(key, op, array);
}

bool prepare_write(const Array& target) {
  for (Frame* frame = innermost_frame; frame != nullptr; frame = frame->outer) {
    if (target.storage().id() >= frame->first_new_storage) break;
    if (frame->replaying) return frame->rolled_back && frame->checkpoint->snapshots().has(target.storage());
    frame->checkpoint->snapshots().take(target.shared_storage());
  }
  return true;
}

bool ReplayedFlag::get() const {
  Frame* replay = enclosing_replay();
  const bool value = replay != nullptr ? replay->flags.try_emplace(this, value_).first->second : value_;
  for (Frame* frame = innermost_frame; frame != replay; frame = frame->outer)
    frame->checkpoint->note_flag(this, value);
  return value;
}

void ReplayedFlag::set(bool value) {
  get();  // Open checkpoints note the value that their replays must start from.
  Frame* replay = enclosing_replay();
  (replay != nullptr ? replay->flags[this] : value_) = value;
}

struct detail::CheckpointScope::State {
  explicit State(std::shared_ptr<Checkpoint> checkpoint)
      : frame{std::move(checkpoint), innermost_frame},
        current(innermost_frame, &frame),
        site(execution_state().site, frame.checkpoint->site()) {}

  Frame frame;
  ScopedValue<Frame*> current;
  ScopedValue<std::shared_ptr<const Site>> site;
};

detail::CheckpointScope::CheckpointScope(const Tensors& inputs, std::function<void(const Tensors&)> replay)
    : state_(std::make_unique<State>(std::make_shared<Checkpoint>(inputs, std::move(replay)))) {}

detail::CheckpointScope::~CheckpointScope() = default;

}  // namespace halftape
