#pragma once

#include <unordered_map>

#include "plan/units.h"

namespace halftape {

/// One pass of a dry run, by the live bytes and the work of each stretch.
class PassTrace {
 public:
  explicit PassTrace(int stretches) : stretches_(stretches) {}

  /// Of the stretches from `begin` up to `end`.
  Footprint footprint(int begin, int end) const;
  std::int64_t forward_cost(int begin, int end) const;
  std::int64_t waiting_after(int stretch) const;

 private:
  friend class StretchWatcher;

  struct Stretch {
    std::int64_t at_start = 0;
    std::int64_t forward_peak = 0;
    std::int64_t backward_peak = 0;
    std::int64_t at_backward_start = 0;
    double forward_cost = 0;
    double backward_cost = 0;
    /// What a scan's step saves counts for the last step that does, so that a run knows what its inputs take.
    /// Any other storage counts where it was made, so that a long skip counts once whoever holds it.
    std::int64_t kept = 0;
    std::int64_t kept_before = 0;
  };

  std::vector<Stretch> stretches_;
};

/// Traces each pass of one step.
class StretchWatcher final : public PassObserver {
 public:
  /// `models` has an entry for each pass.
  StretchWatcher(std::vector<const PassModel*> models, Device device);

  void on_enter(const Region& region) override;
  void on_leave(const Region& region) override;
  void on_memory(const Device& device, const Allocation&, std::int64_t change) override;
  void on_work(const Work& work) override;
  void on_saved(const SavedTensor& slot) override;
  void before_gradient(Backward& pass) override;

  /// Where the step is now, in the pass after those of `traces`.
  int stretch() const { return current_; }

  std::vector<PassTrace> traces;
  std::int64_t peak = 0;
  double cost = 0;
  /// The peak outside all units and their loss, which no choice lowers.
  std::int64_t floor = 0;

 private:
  struct Saved {
    std::weak_ptr<Storage> storage;
    int stretch;
  };

  void on_pass_end() override;
  void start_pass();
  void count_kept();
  void go_forward_to(int stretch);
  void go_back_to(int stretch);
  void note_live();
  const Unit* unit_of(const Region& region) const;

  std::vector<const PassModel*> models_;
  Device device_;
  std::int64_t live_;
  PassTrace trace_{1};
  int current_ = 0;
  bool going_back_ = false;
  std::vector<std::uint64_t> first_nodes_;
  std::vector<std::uint64_t> first_storages_;
  int open_steps_ = 0;
  std::unordered_map<std::uint64_t, Saved> saved_;
};

}  // namespace halftape
