// Prints a line of JSON for each random program: its text, and what halftape makes of it on the CPU.

#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>

#include "random/rounding.h"

namespace halftape::programs {
namespace {

nlohmann::json describe(const Tensors& tensors, const std::vector<double>& tolerances) {
  nlohmann::json all = nlohmann::json::object();
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    const Tensor& tensor = tensors[id];
    if (!tensor.defined()) continue;
    all['v' + std::to_string(id)] = {{"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                                     {"dtype", to_string(tensor.dtype())},
                                     {"requires_grad", tensor.requires_grad()},
                                     {"elements", tensor.to_vector<double>()},
                                     {"tolerance", tolerances[id]}};
  }
  return all;
}

nlohmann::json describe(const Program& program) {
  std::ostringstream text;
  text << program;
  const Outcome outcome = run(program);
  const Expected expected(program);
  return {{"seed", program.seed},
          {"text", text.str()},
          {"values", describe(outcome.values, expected.value_tolerances)},
          {"gradients", describe(outcome.gradients, expected.gradient_tolerances)}};
}

}  // namespace
}  // namespace halftape::programs

int main(int argc, char** argv) try {
  using namespace halftape::programs;
  if (argc != 3) throw std::invalid_argument("usage: halftape_random_programs FIRST_SEED COUNT");
  const std::uint64_t first = std::stoull(argv[1]);
  const std::uint64_t count = std::stoull(argv[2]);
  for (std::uint64_t seed = first; seed < first + count; ++seed)
    std::cout << describe(generate(seed)) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
