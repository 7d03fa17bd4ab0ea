// Lesson 4, what a checkpoint frees and replays: docs/course/4_checkpoint.md. Given a path, it writes the
// picture there.

#include <halftape/halftape.h>

#include <fstream>
#include <iostream>

namespace ht = halftape;

namespace {

/// Two layers that widen and narrow again, as in a transformer. It says when it is replayed.
ht::nn::Sequential make_block(int number) {
  const auto announce = [number](const ht::Tensor& x) {
    if (ht::is_recomputing()) std::cout << "replaying block " << number << '\n';
    return x;
  };
  return {announce, ht::nn::Linear(64, 256, {.bias = false}), ht::nn::GELU(),
          ht::nn::Linear(256, 64, {.bias = false})};
}

std::string kept_by(const ht::Tape& tape) { return ht::format_bytes(tape.bytes(ht::Saving::kept)); }

}  // namespace

int main(int argc, char** argv) try {
  ht::nn::Sequential model{make_block(0), make_block(1)};
  const ht::Tensor weight = model.parameters()[0];
  const ht::Tensor x = ht::randn({1024, 64}, {.dtype = ht::DType::bf16, .requires_grad = true});

  const ht::Tensor plain = ht::autocast([&] { return ht::sum(model(x)); })();
  std::cout << "plain keeps " << kept_by(ht::Tape(plain)) << '\n';
  const ht::Tensor expected = ht::grad({plain}, {weight})[0];

  const ht::Tensor loss = ht::autocast([&] {
    const ht::Tensor middle = ht::checkpoint(model[0], x);
    return ht::sum(ht::checkpoint(model[1], middle));
  })();
  const ht::Tape tape(loss, {.model = &model, .names = {{"input", x}}});
  std::cout << "checkpointed keeps " << kept_by(tape) << "\n\n";
  if (argc > 1) std::ofstream(argv[1]) << ht::to_graphviz(tape);

  const ht::BackwardHook hook([&](const ht::BackwardStep& step) {
    const ht::Tape now(loss);
    std::size_t waiting = 0;
    for (const ht::TapeEntry& entry : now) {
      for (const ht::SavedInfo& saved : entry.saved)
        waiting += saved.restored && !saved.is_weight ? saved.bytes : 0;
    }
    std::cout << "after " << *now.index_of(step.id) << ": " << step.op << ", " << kept_by(now) << " kept and "
              << ht::format_bytes(waiting) << " replayed\n";
  });
  loss.backward();
  std::cout << "\nelements of the gradient that differ: " << ht::sum(weight.grad() != expected).item<int>()
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
