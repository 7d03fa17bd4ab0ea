#include <halftape/nn/sequential.h>

#include <algorithm>

#include "core/capture.h"
#include "core/check.h"
#include "core/dry.h"

namespace halftape {
namespace {

class FunctionModule final : public nn::Module {
 public:
  explicit FunctionModule(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}
  Tensor forward(const Tensor& x) override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

/// What a replay needs of a `Sequential`, which may have changed or gone by then.
struct Chain : std::enable_shared_from_this<Chain> {
  Chain(const nn::Sequential& sequential, std::vector<nn::CheckpointRun> checkpoints)
      : owner(&sequential), layers(sequential.named_children()), runs(std::move(checkpoints)) {}

  Tensor apply(const Tensor& x) const {
    Tensor y = apply({0, layers.size()}, 0, x);
    announce(layers.size(), y);
    return y;
  }

  /// The runs before `next_run` are open or over.
  Tensor apply(nn::CheckpointRun span, std::size_t next_run, Tensor x) const {
    for (std::size_t i = span.begin; i < span.end;) {
      while (next_run < runs.size() && runs[next_run].begin < i) ++next_run;
      if (next_run < runs.size() && runs[next_run].begin == i) {
        const nn::CheckpointRun run = runs[next_run++];
        x = checkpoint([self = shared_from_this(), run,
                        next_run](const Tensor& input) { return self->apply(run, next_run, input); },
                       x);
        i = run.end;
      } else {
        announce(i, x);
        x = (*layers[i++].second)(x);
      }
    }
    return x;
  }

  void announce(std::size_t index, const Tensor& x) const {
    if (dry_observer() != nullptr && !is_recomputing()) dry_observer()->on_block(owner, index, x);
  }

  const nn::Module* owner;
  nn::Module::NamedChildren layers;
  std::vector<nn::CheckpointRun> runs;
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

Tensor nn::Sequential::forward(const Tensor& x) {
  return std::make_shared<Chain>(*this, checkpoint_runs())->apply(x);
}

void nn::Sequential::set_checkpoint_runs(std::vector<CheckpointRun> runs) {
  std::ranges::sort(runs, [](CheckpointRun a, CheckpointRun b) {
    return a.begin != b.begin ? a.begin < b.begin : a.end > b.end;
  });
  runs.erase(std::unique(runs.begin(), runs.end()), runs.end());
  std::vector<std::size_t> open_ends{size()};
  for (const auto [begin, end] : runs) {
    check(begin < end && end <= size(), "set_checkpoint_runs: expected a run within ", size(),
          " modules, got ", begin, " to ", end);
    while (open_ends.back() <= begin) open_ends.pop_back();
    check(end <= open_ends.back(), "set_checkpoint_runs: the run from ", begin, " to ", end,
          " crosses another");
    open_ends.push_back(end);
  }
  restore_after_dry_run(runs_);
  note_settings_changed();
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
  return std::make_shared<Chain>(*this, std::move(runs))->apply(x);
}

}  // namespace halftape
