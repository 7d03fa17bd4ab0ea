#include "plan/outline.h"

#include <utility>

#include "saving/checkpoint.h"
#include "saving/region.h"

namespace halftape {

void Outliner::on_enter(const Region& region) {
  PassObserver::on_enter(region);
  if (in_backward()) return;
  const int index = static_cast<int>(pass_.size());
  pass_[open_.back()].children.push_back(index);
  open_.push_back(index);
  RegionCall& call = pass_.emplace_back(
      RegionCall{region.label().path, region.name(), region.label().module, region.step(), in_checkpoint()});
  call.events_at_ends.first = events_;
  if (const Tensor* input = region.input(); region.step() && input != nullptr && input->defined()) {
    call.block_call = std::make_shared<BlockCall>(
        BlockCall{TensorMeta::of(array_of(*input)), input->requires_grad(), execution_state().autocast});
  }
}

void Outliner::on_leave(const Region& region) {
  PassObserver::on_leave(region);
  if (in_backward()) return;
  RegionCall& call = pass_[open_.back()];
  open_.pop_back();
  call.events_at_ends.second = events_;
  pass_[open_.back()].nodes += call.nodes;
  pass_[open_.back()].saved_bytes += call.saved_bytes;
}

void Outliner::on_recorded(Node&) {
  if (in_backward()) return;
  ++events_;
  ++pass_[open_.back()].nodes;
}

void Outliner::on_saved(const SavedTensor& slot) {
  if (!in_backward() && slot.origin().category != MemoryCategory::weights)
    pass_[open_.back()].saved_bytes += static_cast<std::int64_t>(slot.origin().bytes);
}

void Outliner::on_pass_end() { passes.push_back(std::exchange(pass_, Outline(1))); }

}  // namespace halftape
