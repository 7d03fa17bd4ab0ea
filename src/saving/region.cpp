#include "saving/region.h"

#include <halftape/scan.h>

#include <algorithm>
#include <utility>

#include "autograd/site.h"
#include "core/check.h"
#include "core/observer.h"
#include "saving/checkpoint.h"

namespace halftape {
namespace {

/// Numbers the calls of an outermost region. Nothing says when a step starts, so the count is of the calls
/// that still wait for backward. A forward whose graph was dropped therefore shifts no later one.
std::size_t count_outermost_call(const std::string& name, const std::shared_ptr<const void>& call) {
  thread_local std::unordered_map<std::string, std::vector<std::weak_ptr<const void>>> calls_by_name;
  thread_local std::uint64_t passes_seen = 0;
  if (std::exchange(passes_seen, execution_state().backward_passes) != passes_seen) calls_by_name.clear();
  std::vector<std::weak_ptr<const void>>& calls = calls_by_name[name];
  while (!calls.empty() && calls.back().expired()) calls.pop_back();
  calls.push_back(call);
  return calls.size();
}

SavePolicy either(SavePolicy a, SavePolicy b) {
  return {a.recompute_activations || b.recompute_activations, a.recompute_norms || b.recompute_norms,
          a.recompute_casts || b.recompute_casts, a.offload || b.offload};
}

std::unique_ptr<Region> region_if_planned(std::string_view name) {
  std::shared_ptr<const Choices> choices = Region::choices_in_force();
  return choices ? std::make_unique<Region>(std::move(choices), std::string(name)) : nullptr;
}

}  // namespace

std::shared_ptr<const Choices> Region::choices_in_force(const std::shared_ptr<const Choices>& of_model) {
  if (!Choices::any() || !execution_state().grad_enabled) return nullptr;
  if (innermost() != nullptr) return innermost()->label_.choices;
  if (in_checkpoint()) return nullptr;  // Its replay could not find the same paths.
  std::shared_ptr<const Choices> of_thread = thread_choices();
  return of_model && (!of_thread || of_thread->for_a_model()) ? of_model : of_thread;
}

Region::Region(std::shared_ptr<const Choices> choices, std::string name, const void* module,
               const Tensor* input)
    : label_{.choices = std::move(choices), .module = module}, name_(std::move(name)), input_(input) {
  std::size_t call_number = 1;
  if (parent_ == nullptr) {
    const auto call = std::make_shared<char>();
    site_.emplace(execution_state().site, Site::with(execution_state().site, &Site::outermost_region, call));
    call_number = count_outermost_call(name_, call);
  } else if ((step_ = std::exchange(parent_->next_step_, std::nullopt))) {
    name_ = std::to_string(*step_);
  } else {
    call_number = ++parent_->calls_inside_[name_];
  }
  if (call_number > 1) name_ += '#' + std::to_string(call_number);
  label_.path = parent_ != nullptr ? parent_->label_.path + '.' + name_ : name_;
  label_.row = label_.choices->find(label_.path);
  if (execution_state().replay) return;
  exceptions_at_entry_ = std::uncaught_exceptions();
  Observer::tell(&Observer::on_enter, *this);
}

Region::~Region() {
  if (exceptions_at_entry_ == std::uncaught_exceptions()) Observer::tell(&Observer::on_leave, *this);
}

bool Region::is_checkpoint() const {
  const RegionChoice* outer = parent_ != nullptr ? parent_->label_.row : nullptr;
  return (label_.row != nullptr && label_.row->option.checkpoint) ||
         (outer != nullptr && std::ranges::count(outer->option.parts, name_) > 0);
}

detail::RegionScope::RegionScope(std::string_view name, SavePolicy policy, bool checkpoint)
    : RegionScope(region_if_planned(name), policy, checkpoint) {}

detail::RegionScope::RegionScope(std::unique_ptr<Region> region, SavePolicy policy, bool checkpoint)
    : region_(std::move(region)),
      saving_(either(either(save_policy(), policy), region_ ? region_->policy() : SavePolicy())),
      is_checkpoint_(checkpoint || (region_ && region_->is_checkpoint())) {}

detail::RegionScope::~RegionScope() = default;

std::vector<CheckpointRun> detail::runs_of_scan(const std::vector<CheckpointRun>& own) {
  const RegionChoice* row =
      is_grad_enabled() && Region::innermost() != nullptr ? Region::innermost()->label().row : nullptr;
  return row != nullptr && !row->runs.empty() ? row->runs : own;
}

void detail::start_step(std::size_t index) {
  if (is_grad_enabled() && Region::innermost() != nullptr) Region::innermost()->start_step(index);
}

std::size_t detail::checked_step_count(std::string_view name, std::int64_t count, std::int64_t least) {
  check(count >= least, "scan '", name, "': expected a count of ", least, " or more, got ", count);
  return count;
}

}  // namespace halftape
