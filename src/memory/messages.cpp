#include <halftape/memory.h>

#include <array>
#include <utility>

#include "core/check.h"

namespace halftape {
namespace {

const char* advice(const OutOfMemory::Details& details) {
  const std::size_t model = details.live[MemoryCategory::weights] + details.live[MemoryCategory::gradients] +
                            details.live[MemoryCategory::optimizer];
  const bool model_dominates = model > details.live_bytes - model + details.requested_bytes;
  if (model_dominates) return "Try a smaller model, freezing some weights, or an optimiser with less state";
  return "Try a smaller batch with gradient accumulation, more recomputation, mixed precision or a smaller "
         "model";
}

std::string describe(const OutOfMemory::Details& details) {
  const std::string scope = details.scope.empty() ? "" : " in '" + details.scope + "'";
  if (details.pinned) {
    return concat(
        "out of pinned host memory", scope, ": offloading asked for ", format_bytes(details.requested_bytes),
        " with ", format_bytes(details.live_bytes + details.cached_bytes), " pinned already, and ",
        format_bytes(details.free_bytes),
        " free on the host. Turn offload off (--no-offload), or try a larger budget or a smaller batch.");
  }
  return concat("out of memory on ", details.device, scope, ": asked for ",
                format_bytes(details.requested_bytes), " with ", format_bytes(details.live_bytes), " live (",
                to_string(details.live), "), ", format_bytes(details.cached_bytes), " cached and ",
                format_bytes(details.free_bytes), " free",
                details.limit_bytes ? ", under a limit of " + format_bytes(*details.limit_bytes) : "", ". ",
                advice(details), ".");
}

}  // namespace

std::string_view to_string(MemoryCategory category) {
  constexpr std::array names{"weights", "gradients", "optimizer", "activations", "workspace"};
  return names.at(static_cast<std::size_t>(category));
}

std::string to_string(const MemoryBreakdown& breakdown) {
  std::string text;
  for (const MemoryCategory category : memory_categories) {
    text += concat(text.empty() ? "" : ", ", to_string(category), ' ', format_bytes(breakdown[category]));
  }
  return text;
}

OutOfMemory::OutOfMemory(Details details) : Error(describe(details)), details_(std::move(details)) {}

}  // namespace halftape
