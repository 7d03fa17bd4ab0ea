#include <algorithm>
#include <limits>
#include <utility>

#include "random/dice.h"
#include "random/program.h"

namespace halftape::programs {
namespace {

/// Other values could put them out of range.
bool computes_indices(const std::vector<Step>& steps, const std::vector<Input>& leaves) {
  return std::ranges::any_of(steps, [&](const Step& step) {
    if (step.name != "embedding") return computes_indices(step.body, leaves);
    return std::ranges::count(leaves, std::get<Value>(step.arguments[0]), &Input::value) == 0;
  });
}

void poison(Program& program, Dice& dice) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  for (Input& leaf : program.leaves) {
    if (!is_floating(leaf.dtype) || leaf.elements.empty() || !dice.one_in(3)) continue;
    const int position = dice.between(0, std::ssize(leaf.elements) - 1);
    leaf.elements[position] = dice.among({infinity, -infinity, std::numeric_limits<double>::quiet_NaN()});
  }
}

/// Each follows a step or a scope, and goes to something that it read or made.
void add_writes(std::vector<Step>& steps, Dice& dice) {
  std::vector<Step> with_writes;
  for (Step& step : steps) {
    std::vector<Value> touched = values_read({step});
    touched.insert(touched.end(), step.results.begin(), step.results.end());
    add_writes(step.body, dice);
    with_writes.push_back(std::move(step));
    if (dice.one_in(8)) with_writes.push_back({"write", {dice.among(touched), dice.among({0.5, -1.0})}});
  }
  steps = std::move(with_writes);
}

}  // namespace

Program roughened(Program program) {
  Dice dice(program.seed ^ 0x5EED);
  program.prefetch = dice.among({0, 0, 1, 2, 8, 1000});
  for (Input& leaf : program.leaves) {
    if (is_floating(leaf.dtype))
      leaf.origin = dice.among({Origin::bare, Origin::bare, Origin::in_a_module, Origin::tied});
  }
  if (!computes_indices(program.steps, program.leaves)) {
    if (dice.one_in(4)) poison(program, dice);
    if (dice.one_in(3)) add_writes(program.steps, dice);
  }
  if (!program.steps.empty() && dice.one_in(2))
    program.steps = {{"saving", {false, false, false, true}, {}, std::move(program.steps)}};
  return program;
}

}  // namespace halftape::programs
