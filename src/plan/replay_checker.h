#pragma once

#include <deque>

#include "autograd/variables.h"
#include "core/check.h"
#include "core/observer.h"

namespace halftape {

/// Finds a replay that gives a variable from outside it another value, as a module does that keeps
/// `average = average * 0.9 + x * 0.1`. Recomputing that module would change what the step does.
class ReplayChecker final : public Observer {
 public:
  explicit ReplayChecker(bool throws) : throws_(throws) {}
  ReplayChecker(const ReplayChecker&) = delete;
  ReplayChecker& operator=(const ReplayChecker&) = delete;
  ~ReplayChecker() override {
    while (!replays_.empty()) replays_.pop_back();
  }

  bool has_found_one() const { return found_; }

  void on_replay_start() override { replays_.emplace_back(); }

  void on_replay_end() override {
    const Tensor changed = replays_.back().any_changed();
    replays_.pop_back();
    if (!changed.defined()) return;
    found_ = true;
    check(!throws_, "it assigns a ", changed.shape(),
          " tensor to a variable outside it; write to that in place, or skip this when is_recomputing()");
  }

 private:
  bool throws_;
  bool found_ = false;
  std::deque<RestoredVariables> replays_;
};

}  // namespace halftape
