// Lesson 1, the tape by hand: docs/course/1_tape.md. Given a path, it writes the page's picture there.

#include <halftape/halftape.h>

#include <fstream>
#include <iostream>

namespace ht = halftape;

int main(int argc, char** argv) try {
  const ht::Tensor w = ht::full({}, 2.0, {.requires_grad = true});
  const ht::Tensor b = ht::full({}, 1.0, {.requires_grad = true});
  const ht::Tensor x = ht::full({}, 3.0);
  const ht::Tensor error = w * x + b - 10;
  const ht::Tensor loss = error * error;

  const ht::Tape tape(loss, {.names = {{"w", w}, {"b", b}, {"error", error}, {"loss", loss}}});
  std::cout << tape << "\n\n";
  if (argc > 1) std::ofstream(argv[1]) << ht::to_graphviz(tape);

  const ht::BackwardHook hook([&](const ht::BackwardStep& step) {
    std::cout << *tape.index_of(step.id) << ": " << step.op << " is given "
              << step.grad_outputs[0].item<float>() << ", and its inputs now have";
    for (const ht::Tensor& gradient : step.grad_inputs) {
      if (gradient.defined()) std::cout << ' ' << gradient.item<float>();
    }
    std::cout << '\n';
  });
  loss.backward();
  std::cout << "w.grad() is " << w.grad().item<float>() << ", b.grad() is " << b.grad().item<float>() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
