#include "plan/recorder.h"

#include <span>

#include "autograd/backward.h"
#include "autograd/site.h"
#include "core/check.h"
#include "plan/dry_run.h"

namespace halftape {
namespace {

struct ModuleTally {
  std::map<const void*, std::int64_t> bytes;
  std::map<const void*, double> flops;
  std::map<const void*, std::string> names = {};
  std::vector<ModuleUse> uses = {};

  /// Parents first. A shared module is listed under its first name.
  ModuleUse add(const nn::Module& module, const std::string& name) {
    if (!names.emplace(&module, name).second) return {};
    const std::size_t position = uses.size();
    uses.emplace_back();
    ModuleUse use{name, 0, static_cast<std::size_t>(bytes[&module]), flops[&module]};
    for (const auto& [key, tensor] : module.state_dict()) use.weight_bytes += tensor.nbytes();
    for (const auto& [child_name, child] : module.named_children()) {
      const ModuleUse inner = add(*child, concat(name, name.empty() ? "" : ".", child_name));
      use.bytes_at_peak += inner.bytes_at_peak;
      use.matmul_flops += inner.matmul_flops;
    }
    return uses[position] = use;
  }
};

}  // namespace

void Recorder::on_step() {
  phase_ = "forward";
  work_ = update_work_ = {};
  flops_.clear();
  live_at_start_ = memory_stats(device_).live;
  step_start_ = events_.size();
  backward_passes_ = 0;
}

const void* Recorder::running_module() const {
  const void* in_forward = Site::current().module;
  return in_forward != nullptr || is_recomputing() ? in_forward : backward_module_;
}

void Recorder::before_gradient(Backward& pass) {
  phase_ = "backward";
  backward_module_ = Site::of(pass.node().site).module;
}

void Recorder::on_backward_end(const Engine&) {
  backward_module_ = nullptr;
  phase_ = "update";
  update_work_ = {};
  ++backward_passes_;
  if (!first_backward_reserved_) first_backward_reserved_ = memory_stats(device_).peak_reserved_bytes;
}

void Recorder::on_memory(const Device& device, const Allocation& allocation, std::int64_t change) {
  if (device != device_ || model_ == nullptr) return;
  const void* running = running_module();
  const void* module = allocated_by_.try_emplace(allocation.serial, running).first->second;
  if (running != nullptr && phase_ == std::string_view("update"))
    phase_ = "forward";  // The next micro-batch.
  events_.push_back({allocation.category, change, module, running, cost_of(work_, device_),
                     is_recomputing() ? "recompute" : phase_});
}

void Recorder::on_work(const Work& work) {
  work_ += work;
  update_work_ += work;
  if (model_ != nullptr) flops_[running_module()] += work.matmul_flops;
}

std::map<const void*, std::int64_t> Recorder::bytes_at_peak() const {
  std::int64_t live = 0;
  std::int64_t peak = 0;
  std::size_t peak_end = 0;
  for (std::size_t i = 0; i < events_.size(); ++i) {
    live += events_[i].change;
    if (live > peak) std::tie(peak, peak_end) = std::pair(live, i + 1);
  }
  std::map<const void*, std::int64_t> bytes;
  for (const Event& event : std::span(events_).first(peak_end)) {
    bytes[event.allocated_by] += event.change;
  }
  return bytes;
}

void Recorder::fill(DryRunReport& report) const {
  report.matmul_flops = work_.matmul_flops;
  report.cost = cost_of(work_, device_);
  report.bus_bytes = work_.offloaded_bytes;
  report.compute_cost = compute_cost(work_, device_);
  report.step_cost = step_cost(work_, update_work_, device_);
  if (backward_passes_ > 1) report.first_backward_reserved_bytes = first_backward_reserved_;
  if (model_ == nullptr) return;
  ModuleTally tally{bytes_at_peak(), flops_};
  tally.add(*model_, "");
  report.modules = std::move(tally.uses);

  MemoryBreakdown live = live_at_start_;
  report.timeline.push_back({0, live, "forward"});
  for (const Event& event : std::span(events_).subspan(step_start_)) {
    live[event.category] += event.change;
    report.timeline.push_back(
        {event.cost / std::max(report.cost, 1.0), live, event.phase, tally.names[event.running]});
  }
}

}  // namespace halftape
