#include "plan/stretches.h"

#include <algorithm>
#include <utility>

#include "autograd/backward.h"
#include "plan/dry_run.h"
#include "saving/region.h"

namespace halftape {
namespace {

/// Sums of costs must stay far below 2^63, and a step that passes this is beyond any machine.
std::int64_t whole_cost(double cost) { return static_cast<std::int64_t>(std::min(cost, 0x1p50)); }

/// `firsts` has the first number that each stretch gave to a node, or to a storage.
int stretch_of(const std::vector<std::uint64_t>& firsts, std::uint64_t number) {
  return static_cast<int>(std::ranges::upper_bound(firsts, number) - firsts.begin()) - 1;
}

}  // namespace

Footprint PassTrace::footprint(int begin, int end) const {
  const Stretch& first = stretches_[begin];
  Footprint total;
  double cost = 0;
  for (int i = begin; i < end; ++i) {
    const Stretch& stretch = stretches_[i];
    total.kept += stretch.kept;
    total.forward_peak = std::max(total.forward_peak, stretch.forward_peak - first.kept_before);
    total.replay_peak = std::max(total.replay_peak, stretch.forward_peak - first.at_start);
    total.backward_peak = std::max(total.backward_peak, stretch.backward_peak - first.kept_before);
    cost += stretch.forward_cost + stretch.backward_cost;
  }
  total.cost = whole_cost(cost);
  return total;
}

std::int64_t PassTrace::forward_cost(int begin, int end) const {
  double cost = 0;
  for (int i = begin; i < end; ++i) cost += stretches_[i].forward_cost;
  return whole_cost(cost);
}

std::int64_t PassTrace::waiting_after(int stretch) const {
  const Stretch& last = stretches_[stretch];
  return last.at_backward_start - last.kept_before - last.kept;
}

StretchWatcher::StretchWatcher(std::vector<const PassModel*> models, Device device)
    : models_(std::move(models)),
      device_(device),
      live_(static_cast<std::int64_t>(memory_stats(device).live_bytes)) {
  start_pass();
}

void StretchWatcher::start_pass() {
  trace_ = PassTrace(traces.size() < models_.size() ? models_[traces.size()]->stretches : 1);
  current_ = 0;
  going_back_ = false;
  first_nodes_ = {0};
  first_storages_ = {Storage::next_id()};
  note_live();
}

void StretchWatcher::on_pass_end() {
  go_back_to(0);
  traces.push_back(std::move(trace_));
  start_pass();
}

const Unit* StretchWatcher::unit_of(const Region& region) const {
  if (in_backward() || traces.size() >= models_.size()) return nullptr;
  const PassModel& model = *models_[traces.size()];
  const auto found = model.unit_at.find(region.label().path);
  return found != model.unit_at.end() ? &model.units[found->second] : nullptr;
}

void StretchWatcher::on_enter(const Region& region) {
  PassObserver::on_enter(region);
  open_steps_ += region.step() ? 1 : 0;
  if (const Unit* unit = unit_of(region)) go_forward_to(unit->begin);
}

void StretchWatcher::on_leave(const Region& region) {
  PassObserver::on_leave(region);
  open_steps_ -= region.step() ? 1 : 0;
  if (const Unit* unit = unit_of(region)) go_forward_to(unit->end);
}

void StretchWatcher::go_forward_to(int stretch) {
  while (current_ < stretch) {
    ++current_;
    first_nodes_.push_back(Node::next_sequence());
    first_storages_.push_back(Storage::next_id());
  }
  // Between two units, the first one's input has been let go.
  trace_.stretches_[current_].at_start = trace_.stretches_[current_].forward_peak = live_;
}

void StretchWatcher::on_saved(const SavedTensor& slot) {
  const Array& array = slot.layout();
  if (in_backward() || current_ == 0 || array.device() != device_ ||
      array.storage().id() < first_storages_[0])
    return;
  // What comes before all the units is put down to whichever saves it.
  const int made_in = stretch_of(first_storages_, array.storage().id());
  saved_[array.storage().id()] = {array.shared_storage(),
                                  open_steps_ > 0 || made_in == 0 ? current_ : made_in};
}

void StretchWatcher::count_kept() {
  for (const auto& [id, saved] : std::exchange(saved_, {})) {
    if (const auto storage = saved.storage.lock())
      trace_.stretches_[saved.stretch].kept += static_cast<std::int64_t>(storage->owned_bytes());
  }
  std::int64_t total = 0;
  for (PassTrace::Stretch& stretch : trace_.stretches_)
    stretch.kept_before = std::exchange(total, total + stretch.kept);
}

void StretchWatcher::before_gradient(Backward& pass) {
  if (!in_backward()) return;
  go_back_to(stretch_of(first_nodes_, pass.node().sequence));
}

void StretchWatcher::go_back_to(int stretch) {
  if (!std::exchange(going_back_, true)) count_kept();
  while (current_ > stretch) trace_.stretches_[--current_].at_backward_start = live_;
  note_live();
}

void StretchWatcher::on_memory(const Device& device, const Allocation&, std::int64_t change) {
  if (device != device_) return;
  live_ += change;
  note_live();
}

void StretchWatcher::note_live() {
  PassTrace::Stretch& stretch = trace_.stretches_[current_];
  std::int64_t& highest = current_ == 0 ? floor : going_back_ ? stretch.backward_peak : stretch.forward_peak;
  highest = std::max(highest, live_);
  peak = std::max(peak, live_);
}

void StretchWatcher::on_work(const Work& work) {
  PassTrace::Stretch& stretch = trace_.stretches_[current_];
  (going_back_ ? stretch.backward_cost : stretch.forward_cost) += cost_of(work, device_);
  cost += cost_of(work, device_);
}

}  // namespace halftape
