#pragma once

#include <halftape/tensor.h>

#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/observer.h"
#include "core/state.h"
#include "saving/choices.h"

namespace halftape {

/// One call of a region while a plan is in force: it works out its path, and finds its row. With no plan
/// there are none of these.
class detail::Region {
 public:
  /// What a replay needs to open the region again.
  struct Label {
    /// Null outside any region.
    std::shared_ptr<const Choices> choices = nullptr;
    std::string path = {};
    const RegionChoice* row = nullptr;
    /// Set for a module's own call.
    const void* module = nullptr;
  };

  /// The choices for a region that opens now, if any. `of_model` are those of the model that it belongs to.
  static std::shared_ptr<const Choices> choices_in_force(
      const std::shared_ptr<const Choices>& of_model = nullptr);
  static Region* innermost() {
    return innermost_region && innermost_region->label_.choices ? innermost_region : nullptr;
  }
  static Label innermost_label() { return innermost() != nullptr ? innermost()->label_ : Label(); }

  Region(std::shared_ptr<const Choices> choices, std::string name, const void* module = nullptr,
         const Tensor* input = nullptr);
  /// For a replay.
  explicit Region(Label label) : label_(std::move(label)) {}
  ~Region();
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  const Label& label() const { return label_; }
  /// The end of its path, by which its parent's `SaveOption::parts` names it.
  const std::string& name() const { return name_; }
  /// Its index, if it is a step of a scan.
  std::optional<std::size_t> step() const { return step_; }
  /// Null but for `module(x)`.
  const Tensor* input() const { return input_; }
  SavePolicy policy() const { return label_.row != nullptr ? label_.row->option.policy : SavePolicy(); }
  bool is_checkpoint() const;

  void start_step(std::size_t index) { next_step_ = index; }

 private:
  static inline thread_local Region* innermost_region = nullptr;

  Label label_;
  Region* parent_ = innermost();
  ScopedValue<Region*> current_{innermost_region, this};
  std::optional<ScopedValue<std::shared_ptr<const Site>>> site_;
  std::string name_;
  std::optional<std::size_t> step_;
  const Tensor* input_ = nullptr;
  /// Unset if observers were not told of it.
  std::optional<int> exceptions_at_entry_;

  std::optional<std::size_t> next_step_;
  std::unordered_map<std::string, std::size_t> calls_inside_;
};

}  // namespace halftape
