#pragma once

#include <functional>
#include <utility>

#pragma GCC visibility push(default)
namespace halftape::detail {

/// A callable whose calls each run while the guard that `enter()` returns is alive.
template <class Fn, class Enter>
class ScopedCall {
 public:
  ScopedCall(Fn fn, Enter enter) : fn_(std::move(fn)), enter_(std::move(enter)) {}

  template <class... Args>
  decltype(auto) operator()(Args&&... args) const {
    const auto guard = enter_();
    return std::invoke(fn_, std::forward<Args>(args)...);
  }

 private:
  mutable Fn fn_;  // As with std::function, a const wrapper can call a callable that has state.
  Enter enter_;
};

}  // namespace halftape::detail
#pragma GCC visibility pop
