#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>

#include "random/finite_differences.h"
#include "random/rounding.h"
#include "random/seeds.h"
#include "support/tensors.h"

// HALFTAPE_SEED=7 runs that program alone. HALFTAPE_PROGRAMS=10000 runs so many, from that seed or the first.

namespace halftape::programs {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

std::optional<std::uint64_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::optional(std::stoull(text)) : std::nullopt;
}

void for_each_program(Device device, const std::function<AssertionResult(const Program&)>& check,
                      int on_cuda = cuda_programs, Program (*vary)(Program) = nullptr) {
  const std::optional<std::uint64_t> first = number_in("HALFTAPE_SEED");
  const std::uint64_t usual = first ? 1 : device.is_cpu() ? cpu_programs : on_cuda;
  for (const std::uint64_t seed :
       seeds_for(device, number_in("HALFTAPE_PROGRAMS").value_or(usual), first.value_or(0))) {
    Program program{seed};
    AssertionResult result = AssertionSuccess();
    try {
      program = vary != nullptr ? vary(generate(seed)) : generate(seed);
      result = check(program);
    } catch (const Error& error) {
      result = AssertionFailure() << error.what();
    }
    EXPECT_TRUE(result) << "Run it alone with HALFTAPE_SEED=" << seed << '\n' << program;
  }
}

AssertionResult all_within(const char* what, const Tensors& actual, const Tensors& expected,
                           const std::vector<double>& tolerances) {
  for (std::size_t id = 0; id < actual.size(); ++id) {
    if (!actual[id].defined() && !expected[id].defined()) continue;
    const bool alike =
        actual[id].defined() && expected[id].defined() && actual[id].shape() == expected[id].shape();
    const double error = alike ? distance(actual[id], expected[id]) : inf;
    if (error <= tolerances[id] && std::isfinite(tolerances[id])) continue;
    return AssertionFailure() << what << id << " is " << actual[id] << ", expected " << expected[id]
                              << ": off by " << error << ", with a tolerance of " << tolerances[id];
  }
  return AssertionSuccess();
}

AssertionResult agree(const Outcome& actual, const Outcome& reference, const Expected& expected) {
  const AssertionResult values = all_within("v", actual.values, reference.values, expected.value_tolerances);
  if (!values) return values;
  return all_within("the gradient of v", actual.gradients, reference.gradients, expected.gradient_tolerances);
}

TEST(RandomPrograms, GradientsMatchFiniteDifferences) {
  for_each_program(Device::cpu(), [](const Program& program) {
    const auto [actual, expected, tolerance] = slopes_of(program);
    if (std::abs(actual - expected) <= tolerance && std::isfinite(tolerance)) return AssertionSuccess();
    return AssertionFailure() << "the gradients give a slope of " << actual << " and finite differences "
                              << expected << ", with a tolerance of " << tolerance;
  });
}

TEST(RandomPrograms, EveryTypeMatchesFp64WithinItsRounding) {
  for_each_program(Device::cpu(), [](const Program& program) {
    const Expected expected(program);
    return agree(run(program), expected.outcome, expected);
  });
}

HT_DEVICE_SUITE(RandomSaving);

AssertionResult same_outcome(const Outcome& actual, const Outcome& expected) {
  const AssertionResult values = same_bits(actual.values, expected.values);
  return values ? same_bits(actual.gradients, expected.gradients) << ", among the gradients" : values;
}

TEST_P(RandomSaving, CheckpointsAndSavePoliciesChangeNoBit) {
  for_each_program(device(), [](const Program& program) {
    return same_outcome(run(program, device()), run(keeping_everything(program), device()));
  });
}

TEST_P(RandomSaving, RoughUseGivesTheSameBitsOrNamesTheWrite) {
  const auto check = [](const Program& rough) {
    const Outcome expected = run(plainest(rough), device());
    for (const Program& tried : {rough, keeping_everything(rough)}) {
      if (const std::optional<Outcome> actual = run_unless_a_write_is_refused(tried, device())) {
        if (AssertionResult result = same_outcome(*actual, expected); !result) return result;
      }
    }
    return AssertionSuccess();
  };
  for_each_program(device(), check, cuda_saving_programs, roughened);
}

TEST_P(RandomSaving, HomesChangeNoBit) {
  const auto check = [](const Program& rough) {
    Program away = rough;
    away.staging = std::array{0, 2048, 65536}[rough.seed % 3];
    const std::optional<Outcome> expected = run_unless_a_write_is_refused(rough, device());
    const std::optional<Outcome> actual =
        expected ? run_unless_a_write_is_refused(away, device()) : std::nullopt;
    return actual ? same_outcome(*actual, *expected) : AssertionSuccess();
  };
  for_each_program(device(), check, cuda_programs, roughened);
}

HT_CUDA_SUITE(RandomBackEnds);

TEST_P(RandomBackEnds, CudaMatchesTheCpu) {
  for_each_program(device(), [](const Program& program) {
    return agree(run(program, device()), run(program, Device::cpu()), Expected(program));
  });
}

}  // namespace
}  // namespace halftape::programs
