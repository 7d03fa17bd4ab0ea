#pragma once

#include <halftape/region.h>

#pragma GCC visibility push(default)
namespace halftape {

/// A `region` that is recomputed whatever the plan says: it keeps only the inputs, and backward calls `fn`
/// again for the rest.
template <class Fn, class... Inputs>
auto checkpoint(Fn&& fn, Inputs... inputs) {
  return detail::RegionScope("checkpoint", {}, true)
      .run(detail::keep_callable(std::forward<Fn>(fn)), inputs...);
}

}  // namespace halftape
#pragma GCC visibility pop
