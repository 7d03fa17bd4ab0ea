#include "autograd/checkpoint.h"

#include <halftape/checkpoint.h>

#include <algorithm>
#include <map>
#include <vector>

#include "autograd/autocast.h"
#include "autograd/node.h"
#include "core/check.h"
#include "core/state.h"

// A segment's forward records the ordinary graph, but leaves its saved slots empty. When backward reaches one
// of them, the segment runs its function again, and the n-th tensor saved fills the n-th slot. So backward
// walks the same nodes in the same order as without the checkpoint, and gives the same bits.

namespace halftape {
namespace {

using Flags = std::map<const ReplayedFlag*, bool>;

/// Ends a replay. It is no std::exception, so that user code which handles errors lets it pass.
struct ReplayComplete {};

class CheckpointSegment;

/// A segment that this thread is running, forward or again.
struct Frame {
  std::shared_ptr<CheckpointSegment> segment;
  /// Null for a replay, which is cut off from whatever else is open.
  Frame* outer = nullptr;
  bool replaying = false;

  std::size_t saves_seen = 0;
  std::size_t saves_needed = 0;
  std::uint64_t first_new_storage = 0;
  Flags flags = {};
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
        random_(execution_state().random) {
    for (const Tensor& input : inputs) {
      const auto first_use =
          std::ranges::find_if(inputs, [&](const Tensor& other) { return other.is_same(input); });
      Input& kept =
          inputs_.emplace_back(Input{nullptr, false, static_cast<std::size_t>(first_use - inputs.begin())});
      if (!input.defined()) continue;
      kept.slot = save_for_backward(array_of(input), 0);
      kept.requires_grad = input.requires_grad();
    }
  }

  std::shared_ptr<SavedTensor> add_empty_slot(const Array& array, std::uint64_t lineage) {
    auto slot = std::make_shared<SavedTensor>(shared_from_this());
    slots_.push_back({slot, array.shape(), array.dtype(), lineage});
    return slot;
  }

  void refill(std::size_t index, const Array& array, std::uint64_t lineage) const {
    const Slot& expected = slots_[index];
    check(array.shape() == expected.shape && array.dtype() == expected.dtype,
          "checkpoint: the forward saved a ", expected.dtype, ' ', expected.shape,
          " tensor where its replay made a ", array.dtype(), ' ', array.shape(),
          " one; the function must do the same both times");
    if (!expected.is_waiting()) return;
    check(
        lineage == expected.lineage, "checkpoint: the replay cannot reproduce a ", array.dtype(), ' ',
        array.shape(),
        " tensor: something that the function reads has been written in place or replaced since its forward");
    expected.slot.lock()->set(array);
  }

  void note_flag(const ReplayedFlag* flag, bool value) { flags_.try_emplace(flag, value); }

  void restore() override {
    const Tensors inputs = restore_inputs();
    Frame frame{.segment = shared_from_this(),
                .replaying = true,
                .first_new_storage = Storage::next_id(),
                .flags = flags_};
    frame.saves_needed =
        slots_.rend() - std::find_if(slots_.rbegin(), slots_.rend(), std::mem_fn(&Slot::is_waiting));

    const ScopedValue current(innermost_frame, &frame);
    const ScopedValue random(execution_state().random, random_);
    const AutocastScope autocast(autocast_);
    const GradMode recording(true);
    try {
      function_(inputs);
    } catch (const ReplayComplete&) {
      // The rest of the function makes nothing that backward needs.
    }
    check(std::ranges::none_of(slots_, &Slot::is_waiting), "checkpoint: the replay made ", frame.saves_seen,
          " of the ", frame.saves_needed,
          " tensors that backward needs; the function must do the same both times");
  }

 private:
  struct Input {
    std::shared_ptr<SavedTensor> slot;
    bool requires_grad;
    /// The first input that is the same tensor as this one.
    std::size_t first_use;
  };

  struct Slot {
    std::weak_ptr<SavedTensor> slot;
    Shape shape;
    DType dtype;
    std::uint64_t lineage;

    bool is_waiting() const {
      const std::shared_ptr<SavedTensor> alive = slot.lock();
      return alive && !alive->has_value();
    }
  };

  Tensors restore_inputs() const {
    Tensors tensors;
    for (const Input& input : inputs_) {
      if (input.first_use < tensors.size() || !input.slot) {
        tensors.push_back(input.slot ? tensors[input.first_use] : Tensor());
        continue;
      }
      const Array& array = input.slot->get("checkpoint");
      // The replay's own graph is thrown away. This edge only makes its ops save what they saved before.
      Edge edge{input.requires_grad ? Node::make("checkpoint input") : nullptr};
      if (edge.node) edge.node->outputs = {TensorMeta::of(array)};
      tensors.push_back(make_tensor(array, std::move(edge)));
      input.slot->drop_if_restorable();
    }
    return tensors;
  }

  std::function<void(const Tensors&)> function_;
  AutocastState autocast_;
  RandomState random_;
  Flags flags_;
  std::vector<Input> inputs_;
  std::vector<Slot> slots_;
};

}  // namespace

std::shared_ptr<SavedTensor> save_for_backward(const Array& array, std::uint64_t cause) {
  if (Frame* frame = innermost_frame) {
    const std::uint64_t lineage = hash_combine(cause, array.storage().lineage());
    if (!frame->replaying) return frame->segment->add_empty_slot(array, lineage);
    if (frame->saves_seen < frame->saves_needed) frame->segment->refill(frame->saves_seen++, array, lineage);
    if (frame->saves_seen == frame->saves_needed) throw ReplayComplete();
  }
  return std::make_shared<SavedTensor>(array);
}

void start_lineage(Storage& storage) {
  if (innermost_frame == nullptr) storage.extend_lineage(storage.id());
}

bool write_already_made(const Storage& storage) {
  const Frame* replay = enclosing_replay();
  return replay != nullptr && storage.id() < replay->first_new_storage;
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

bool is_recomputing() { return enclosing_replay() != nullptr; }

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
