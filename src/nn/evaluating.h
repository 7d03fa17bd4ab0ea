#pragma once

#include <halftape/nn/module.h>

#include <utility>
#include <vector>

namespace halftape::nn {

/// Puts a model in evaluation mode until the end of the scope. Then each of its modules has its own mode
/// back.
class Evaluating {
 public:
  explicit Evaluating(Module& model) {
    note_modes(model);
    model.eval();
  }

  ~Evaluating() {  // NOLINT(bugprone-exception-escape): only a module that was moved from throws
    // Parents come first, since `train` reaches their children too.
    for (const auto& [module, training] : modes_) module->train(training);
  }

  Evaluating(const Evaluating&) = delete;
  Evaluating& operator=(const Evaluating&) = delete;

 private:
  void note_modes(Module& module) {
    modes_.emplace_back(&module, module.is_training());
    for (const auto& child : module.named_children()) note_modes(*child.second);
  }

  std::vector<std::pair<Module*, bool>> modes_;
};

}  // namespace halftape::nn
