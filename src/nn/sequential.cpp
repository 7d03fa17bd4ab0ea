#include <halftape/nn/sequential.h>

#include "core/check.h"

namespace halftape {
namespace {

class FunctionModule final : public nn::Module {
 public:
  explicit FunctionModule(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}
  Tensor forward(const Tensor& x) override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

Tensor apply_in_turn(const nn::Module::NamedChildren& layers, Tensor x) {
  for (const auto& layer : layers) x = (*layer.second)(x);
  return x;
}

}  // namespace

void nn::Sequential::append(std::shared_ptr<Module> module) {
  register_module(std::to_string(size()), std::move(module));
}

void nn::Sequential::append_function(std::function<Tensor(const Tensor&)> function) {
  append(std::make_shared<FunctionModule>(std::move(function)));
}

nn::Module& nn::Sequential::operator[](std::size_t index) const {
  check(index < size(), "Sequential: index ", index, " is out of range for ", size(), " modules");
  return *named_children()[index].second;
}

Tensor nn::Sequential::forward(const Tensor& x) { return apply_in_turn(named_children(), x); }

Tensor nn::Sequential::run_in_segments(int segments, const Tensor& x) const {
  const std::optional<Autocast> scope = mixed_precision_scope();
  const NamedChildren& all = named_children();
  check(segments >= 1 && segments <= std::ssize(all), "checkpoint_sequential: expected 1 to ", all.size(),
        " segments, got ", segments);
  const auto boundary = [&](int segment) { return all.begin() + std::ssize(all) * segment / segments; };
  Tensor y = x;
  for (int segment = 0; segment < segments; ++segment) {
    const auto run = [part = nn::Module::NamedChildren(boundary(segment), boundary(segment + 1))](
                         const Tensor& input) { return apply_in_turn(part, input); };
    y = segment + 1 < segments ? checkpoint(run, y) : run(y);
  }
  return y;
}

}  // namespace halftape
