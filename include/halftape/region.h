#pragma once

#include <halftape/replay.h>
#include <halftape/saving.h>

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

namespace detail {

class Region;

/// A region while it runs. The caller and the plan together decide its save policy, and whether it is a
/// checkpoint.
class RegionScope {
 public:
  explicit RegionScope(std::string_view name, SavePolicy policy = {}, bool checkpoint = false);
  /// `region` is null if no plan is in force.
  RegionScope(std::unique_ptr<Region> region, SavePolicy policy, bool checkpoint);
  ~RegionScope();
  RegionScope(const RegionScope&) = delete;
  RegionScope& operator=(const RegionScope&) = delete;

  bool is_checkpoint() const { return is_checkpoint_; }

  template <class Fn, class... Inputs>
  auto run(Fn fn, Inputs&... inputs) const {
    return is_checkpoint_ ? call_for_replay(std::move(fn), inputs...) : std::invoke(fn, inputs...);
  }

 private:
  std::unique_ptr<Region> region_;
  SaveScope saving_;
  bool is_checkpoint_;
};

}  // namespace detail

/// Returns `fn(inputs...)`, saved as the plan says. With no plan it is a plain call. No choice changes a bit
/// of any gradient.
///
/// Inputs may be tensors, nestings of them or other copyable values, and the result may be anything. `fn` may
/// be a module, and may use parameters that it captured. It is copied and may run again during backward, so
/// what it captures by reference must last until then.
template <class Fn, class... Inputs>
auto region(std::string_view name, Fn&& fn, Inputs... inputs) {
  return detail::RegionScope(name).run(detail::keep_callable(std::forward<Fn>(fn)), inputs...);
}

}  // namespace halftape
#pragma GCC visibility pop
