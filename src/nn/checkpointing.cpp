#include <halftape/nn/module.h>

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "core/log.h"
#include "core/shape.h"

// Which of a model's modules a ratio turns into checkpoints.

namespace halftape::nn {
namespace {

void find_checkpoint_candidates(Module& module, std::vector<Module*>& found) {
  if (!module.supports_checkpointing()) {
    for (const auto& child : module.named_children()) find_checkpoint_candidates(*child.second, found);
  } else if (std::ranges::find(found, &module) == found.end()) {
    found.push_back(&module);
  }
}

}  // namespace

void Module::gradient_checkpointing_enable(double ratio) {
  std::vector<Module*> candidates;
  find_checkpoint_candidates(*this, candidates);
  const std::int64_t count = std::ssize(candidates);
  if (count == 0 && ratio > 0)
    write_log(LogLevel::warning,
              "apply_gradient_checkpointing: no module of this model supports checkpointing");
  const std::int64_t chosen = std::llround(ratio * static_cast<double>(count));
  // Rounding up favours early blocks: backward needs the last one at once, so dropping it saves least.
  for (std::int64_t i = 0; i < count; ++i) {
    candidates[i]->set_checkpointed(ceil_div((i + 1) * chosen, count) > ceil_div(i * chosen, count));
  }
}

}  // namespace halftape::nn

void halftape::apply_gradient_checkpointing(nn::Module& model, double ratio) {
  check(ratio >= 0 && ratio <= 1, "apply_gradient_checkpointing: expected a ratio from 0 to 1, got ", ratio);
  model.gradient_checkpointing_enable(ratio);
}
