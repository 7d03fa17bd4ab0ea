#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "autograd/node.h"
#include "core/observer.h"
#include "core/state.h"

namespace halftape {

/// Calls `on_pass_end` when a backward pass ends that is inside no region and no other pass. A *pass* of a
/// step is that, and the forward before it.
class PassObserver : public Observer {
 public:
  void on_enter(const Region&) override { ++open_regions_; }
  void on_leave(const Region&) override { --open_regions_; }
  void on_backward_start(const Engine& engine) override {
    if (open_regions_ == 0 && engine_ == nullptr) engine_ = &engine;
  }
  void on_backward_end(const Engine& engine) override {
    if (engine_ != &engine) return;
    engine_ = nullptr;
    on_pass_end();
  }

 protected:
  virtual void on_pass_end() = 0;
  bool in_backward() const { return engine_ != nullptr; }

 private:
  int open_regions_ = 0;
  const Engine* engine_ = nullptr;
};

/// How a module was called, so that it can be called again alone.
struct BlockCall {
  TensorMeta input;
  bool requires_grad = false;
  AutocastState autocast = {};
};

/// One call of a region, as a dry run saw it.
struct RegionCall {
  std::string path;
  std::string name;
  const void* module = nullptr;
  std::optional<std::size_t> step = {};
  /// Inside a checkpoint that is not the planner's.
  bool in_checkpoint = false;
  /// Only for a step.
  std::shared_ptr<const BlockCall> block_call = nullptr;
  std::vector<int> children = {};

  // These three include the children.
  std::int64_t nodes = 0;
  std::int64_t saved_bytes = 0;
  /// Of the pass's events, so equal counts mean that nothing happened between.
  std::pair<std::int64_t, std::int64_t> events_at_ends = {};
};

/// The regions of one pass, in the order of their calls. The first stands for the pass itself.
using Outline = std::vector<RegionCall>;

/// Writes down the outline of each pass of a step.
class Outliner final : public PassObserver {
 public:
  void on_enter(const Region& region) override;
  void on_leave(const Region& region) override;
  void on_memory(const Device&, const Allocation&, std::int64_t change) override {
    events_ += change > 0 ? 1 : 0;
  }
  void on_recorded(Node&) override;
  void on_saved(const SavedTensor& slot) override;

  std::vector<Outline> passes;

 private:
  void on_pass_end() override;

  Outline pass_ = Outline(1);
  std::vector<int> open_ = {0};
  std::int64_t events_ = 0;
};

}  // namespace halftape
