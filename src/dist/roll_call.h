#pragma once

#include <halftape/dist/group.h>

#include <cstdint>
#include <set>
#include <string>

#include "core/export.h"

// Before each collective the ranks tell each other what they are about to do. Every roll call is one sum of
// the same size, so any two of them match, and every rank reaches the same verdict.

namespace halftape::dist {

/// What a group remembers of them.
struct RollCalls {
  /// Hashes of the calls at which all the ranks have met.
  std::set<std::uint64_t> common_sites;
  bool warned_of_sites = false;
  /// Why the ranks are out of step. Empty while they are not.
  std::string breakdown;
};

struct Collective {
  std::string_view op;
  CallSite site;
  /// A hash of its tensors' shapes and types.
  std::uint64_t layout;
  Device device;
};

/// Throws on every rank unless all are at the same collective.
void roll_call(Group& group, const Collective& collective);

/// Answers the others' next roll call with the exception that is being handled, which they then throw.
HT_EXPORT void report_failure(Group& group, Device device) noexcept;

}  // namespace halftape::dist
