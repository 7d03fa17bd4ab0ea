#include "saving/saving.h"

#include <halftape/saving.h>

#include "core/observer.h"
#include "saving/checkpoint.h"
#include "saving/offload.h"
#include "saving/recipe.h"

namespace halftape {

std::shared_ptr<SavedTensor> save_for_backward(std::string_view op, const Array& array, std::uint64_t cause,
                                               bool needed) {
  // The checkpoint sees unneeded saves too, so that a forward and its replay number their saves alike.
  // After that, the first of these ways that applies is taken: a recipe, a replay, the host, or keeping it.
  const std::uint64_t key = in_checkpoint() ? show_to_checkpoint(array, cause) : 0;
  if (!needed) return nullptr;
  if (auto slot = save_as_recipe(array)) return slot;
  if (is_dropping_saves()) return save_as_replay(op, array, key);
  if (save_policy().offload && !in_checkpoint()) {
    if (auto slot = save_on_host(array)) return slot;
  }
  auto slot = std::make_shared<SavedTensor>(array);
  Observer::tell(&Observer::on_saved, *slot);
  return slot;
}

}  // namespace halftape
