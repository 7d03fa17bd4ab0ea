#pragma once

#include <functional>
#include <map>
#include <vector>

#include "autograd/node.h"
#include "core/observer.h"

namespace halftape {

/// Collects what a step's host code depends on while it is captured: the settings that it reads, and whether
/// each tensor from outside is frozen, hooked or has a gradient. The graph stands for the step only while
/// those hold.
class Assumptions final : public Observer {
 public:
  using Test = std::function<bool()>;

  void on_input(const Tensor& tensor) override;
  void before_leaf_change(const std::shared_ptr<Node>& node) override;
  void on_read(const Revision& revision) override;
  void on_host_value(std::string_view what) override;

  /// Call these once the step has ended.
  std::vector<Test> tests_of_tensors() const;
  const std::map<const void*, Test>& tests_of_settings() const { return settings_; }

 private:
  std::uint64_t first_storage_ = Storage::next_id();
  std::uint64_t first_node_ = Node::next_sequence();
  /// By the object that each is about. A test depends on how the step leaves that, so it is made afterwards.
  std::map<const void*, std::function<Test()>> tensors_;
  std::map<const void*, Test> settings_;
};

}  // namespace halftape
