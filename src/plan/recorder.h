#pragma once

#include <halftape/dry_run.h>

#include <map>
#include <unordered_map>
#include <vector>

#include "core/observer.h"

namespace halftape {

/// Follows a dry run's last step for its report: the work and, given a model, its modules and timeline.
class Recorder final : public Observer {
 public:
  Recorder(Device device, const nn::Module* model) : device_(device), model_(model) {}

  void on_step();
  void on_memory(const Device& device, const Allocation& allocation, std::int64_t change) override;
  void on_work(const Work& work) override;
  void before_gradient(Backward& pass) override;
  void on_backward_end(const Engine&) override;

  void fill(DryRunReport& report) const;

 private:
  struct Event {
    MemoryCategory category;
    std::int64_t change;
    const void* allocated_by;
    const void* running;
    double cost;
    const char* phase;
  };

  std::map<const void*, std::int64_t> bytes_at_peak() const;
  const void* running_module() const;

  Device device_;
  const nn::Module* model_;
  const char* phase_ = "forward";
  /// That of the node which backward is running.
  const void* backward_module_ = nullptr;
  /// Of each allocation, by its serial.
  std::unordered_map<std::uint64_t, const void*> allocated_by_;
  Work work_;
  /// Since the last backward pass.
  Work update_work_;
  std::map<const void*, double> flops_;
  MemoryBreakdown live_at_start_;
  /// Of every step, since one may free what an earlier one allocated.
  std::vector<Event> events_;
  std::size_t step_start_ = 0;
  int backward_passes_ = 0;
  std::optional<std::size_t> first_backward_reserved_;
};

}  // namespace halftape
