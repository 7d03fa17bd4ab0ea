#include "support/program.h"
#include "support/tensors.h"

namespace halftape {
namespace {

nlohmann::json train(const std::string& flags) {
  // Each thread has matmul workspace of its own, and the targets are for two.
  return ProgramRun("train --json --sample 0 " + flags, "OMP_NUM_THREADS=2").json();
}

TEST(Targets, HalfPrecisionEndsWithinTwoPercentOfFp32) {
  const auto final_loss = [](const std::string& precision) {
    return train("--steps 200 --precision " + precision).at("losses").back().get<double>();
  };
  const double exact = final_loss("fp32");
  EXPECT_LT(exact, 3);
  for (const char* precision : {"fp16", "bf16"})
    EXPECT_NEAR(final_loss(precision), exact, 0.02 * exact) << precision;
}

TEST(Targets, SmallPeaksWithinItsBytes) {
  const std::string small = "--model small --precision bf16 --steps 3 --recompute ";
  EXPECT_LE(train(small + "none").at("peak_bytes"), 320 * MiB);
  EXPECT_LE(train(small + "all").at("peak_bytes"), 205 * MiB);
}

TEST(Targets, Bf16MomentsEndWithinTwoPercentOfFp32Moments) {
  const double exact = train("").at("losses").back();
  EXPECT_NEAR(train("--optimizer-state bf16").at("losses").back(), exact, 0.02 * exact);
}

TEST(Targets, TheLazyCnnLearnsFashionMnist) {
  const ProgramRun run("", "", HALFTAPE_CNN);
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_GE(std::stod(run.out.substr(run.out.rfind(' '))), 0.88);
}

}  // namespace
}  // namespace halftape
