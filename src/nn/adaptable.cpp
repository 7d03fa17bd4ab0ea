#include <halftape/nn/adaptable.h>

#include "nn/module_state.h"

namespace halftape::nn {

void Adaptable::set_adapter(std::shared_ptr<Adapter> adapter) {
  std::erase_if(ModuleState::to_change(*this).children,
                [former = this->adapter()](const auto& child) { return child.second == former; });
  if (adapter) register_module("adapter", std::move(adapter))->train(is_training());
}

std::shared_ptr<Adapter> Adaptable::adapter() const {
  for (const auto& child : named_children()) {
    if (auto found = std::dynamic_pointer_cast<Adapter>(child.second)) return found;
  }
  return nullptr;
}

Tensor Adaptable::adapted(const Tensor& x, const Tensor& y) const {
  const std::shared_ptr<Adapter> correct = adapter();
  return correct ? (*correct)(x, y) : y;
}

}  // namespace halftape::nn
