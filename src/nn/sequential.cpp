#include <halftape/nn/sequential.h>
#include <halftape/scan.h>

#include "core/check.h"
#include "nn/module_state.h"

namespace halftape {
namespace {

class FunctionModule final : public nn::Module {
 public:
  explicit FunctionModule(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}
  Tensor forward(const Tensor& x) override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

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

Tensor nn::Sequential::forward(const Tensor& x) { return run_children(x, checkpoint_runs()); }

Tensor nn::Sequential::call_each(const Tensor& x, ChildCall call_child) {
  return call([this, call_child = std::move(call_child)](
                  const Tensor& input) { return run_children(input, checkpoint_runs(), call_child); },
              x);
}

Tensor nn::Sequential::run_children(const Tensor& x, const std::vector<CheckpointRun>& runs,
                                    ChildCall call_child) const {
  // A direct call of `forward` has no region yet for the steps to belong to.
  const bool has_region = Region::innermost() != nullptr && Region::innermost()->label().module == this;
  const detail::RegionScope scope(has_region ? nullptr : ModuleState::of(*this).open_region(nullptr), {},
                                  false);
  // A replay has its own list of the children, since this module may have changed or gone by then.
  auto step = [children = named_children(), call_child = std::move(call_child)](std::size_t i,
                                                                                const Tensor& input) {
    nn::Module& child = *children[i].second;
    return call_child ? call_child(child, i, input) : child(input);
  };
  return detail::run_steps(size(), x, std::move(step), runs);
}

void nn::Sequential::set_checkpoint_runs(std::vector<CheckpointRun> runs) {
  runs = sorted_runs("set_checkpoint_runs", std::move(runs), size());
  ModuleState::of(*this).revision.advance();
  note_change(runs_);
  *runs_ = std::move(runs);
}

const std::vector<nn::CheckpointRun>& nn::Sequential::checkpoint_runs() const {
  named_children();  // Throws if this has been moved from.
  return *runs_;
}

Tensor nn::Sequential::run_in_segments(int segments, const Tensor& x) const {
  const CallScope scope(*this);
  check(segments >= 1 && static_cast<std::size_t>(segments) <= size(),
        "checkpoint_sequential: expected 1 to ", size(), " segments, got ", segments);
  std::vector<CheckpointRun> runs;
  for (int i = 1; i < segments; ++i) runs.push_back({size() * (i - 1) / segments, size() * i / segments});
  return run_children(x, runs);
}

}  // namespace halftape
