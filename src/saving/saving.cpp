#include "saving/saving.h"

#include <halftape/saving.h>

#include "saving/checkpoint.h"
#include "saving/offload.h"
#include "saving/recipe.h"

namespace halftape {

std::shared_ptr<SavedTensor> save_for_backward(std::string_view op, const Array& array, std::uint64_t cause,
                                               bool needed) {
  const std::uint64_t key = in_checkpoint() ? show_to_segment(array, cause) : 0;
  if (!needed) return nullptr;
  if (auto slot = save_as_recipe(array)) return slot;
  if (is_dropping_saves()) return save_as_replay(op, array, key);
  if (auto slot = !in_checkpoint() && save_policy().offload ? save_on_host(array) : nullptr) return slot;
  return std::make_shared<SavedTensor>(array);
}

}  // namespace halftape
