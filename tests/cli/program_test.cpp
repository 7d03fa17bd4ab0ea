#include "support/program.h"

#include <algorithm>
#include <cmath>

#include "support/tensors.h"

namespace halftape {
namespace {

const std::string short_run =
    "train --layers 2 --width 16 --heads 2 --seq 16 --batch 4 --steps 4 --sample 5 ";

Floats losses_of(const std::string& flags) {
  return ProgramRun(short_run + "--json " + flags).json().at("losses");
}

TEST(Program, TrainsAndPrintsItsSummary) {
  const ProgramRun run(short_run);
  EXPECT_EQ(run.status, 0);
  for (const char* part : {"loss", "tokens/s", "peak memory", "activations", "sample"})
    EXPECT_THAT(run.out, HasSubstr(part));
  EXPECT_THAT(run.err, HasSubstr("in bf16 on cpu"));
  EXPECT_THAT(run.err, HasSubstr("no CUDA: "));
  EXPECT_THAT(run.err, HasSubstr("4/4"));
}

TEST(Program, JsonHoldsTheContract) {
  const auto json =
      ProgramRun(short_run + "--json --precision FP16 --device CPU --steps 30 --lr 1e-2").json();
  const Floats losses = json.at("losses");
  ASSERT_EQ(losses.size(), 30U);
  EXPECT_NEAR(losses.front(), std::log(256), 0.1);
  EXPECT_LT(losses.back(), 4.5);
  EXPECT_EQ(json.at("device"), "cpu");
  EXPECT_TRUE(json.at("skipped_steps").is_number_integer());
  EXPECT_NEAR(json.at("tokens_per_s").get<double>() * json.at("step_ms").get<double>(), 64000, 1e-3);
  std::size_t total = 0;
  for (const std::size_t bytes : json.at("peak_bytes_by_category")) total += bytes;
  EXPECT_EQ(json.at("peak_bytes"), total);
  EXPECT_GE(json.at("peak_reserved_bytes"), total);
}

TEST(Program, FlagsChangeTheLossesOnlyWhenTheyShould) {
  const Floats plain = losses_of("");
  for (const char* flags : {"", "--recompute ALL", "--recompute .5", "--lr 2E-3", "--seed 01337"})
    EXPECT_EQ(losses_of(flags), plain) << flags;
  for (const char* flags :
       {"--seed 2", "--lr 1e-3", "--schedule constant", "--weight-decay 5", "--clip 0", "--dropout 0.1",
        "--no-shuffle", "--precision fp32", "--vocab 300", "--accumulate 2"}) {
    EXPECT_NE(losses_of(flags), plain) << flags;
  }
  const std::string ordered = "--no-shuffle --precision fp32 ";
  EXPECT_THAT(losses_of(ordered + "--batch 2 --accumulate 2"),
              ::testing::Pointwise(FloatNear(1e-5f), losses_of(ordered)));
}

TEST(Program, BadInputGivesOneLineAndAnExitStatus) {
  const ScratchFolder folder;
  const std::vector<std::tuple<std::string, int, std::string>> cases{
      {"train --data missing.txt", 1, "\"missing.txt\": No such file"},
      {"train --data " + folder.write("short.txt", "abc"), 1, "is too short"},
      {"train --data " + folder.write("empty.txt", ""), 1, "it has 0 tokens"},
      {"train --data " + folder.write("tokens.bin", "abc"), 1, "not a token file"},
      {"train --val-data " + folder.write("val.txt", "abc"), 1, "val.txt\" is too short"},
      {"train --save-every 5", 1, "no out folder"},
      {"train --out /dev/null/run", 1, "cannot create the folder"},
      {"train --out ''", 2, "--out"},
      {"train --resume " + folder / "", 1, "no training state"},
      {"train --model " + folder / "", 1, "config.json"},
      {"train --config missing.yaml", 1, "missing.yaml"},
      {"train book.txt", 2, "book.txt"},
      {"train --device cuda", 1, "cuda:0 is not available"},
      {"train --vocab 2000000000 --width 65536", 1, "out of memory on cpu"},
      {"train --heads 5", 1, "multiple of the heads"},
      {"train --vocab 50", 1, "outside a vocabulary of 50"},
      {"train --precision fp8", 2, "--precision"},
      {"train --model huge", 2, "--model"},
      {"train --device tpu", 2, "--device"},
      {"train --recompute 1.5", 2, "--recompute"},
      {"train --lr nan", 2, "--lr"},
      {"train --lr ''", 2, "--lr"},
      {"train --steps 0", 2, "--steps"},
      {"train --batch 2.5", 2, "--batch"},
      {"train --bogus", 2, "--bogus"},
      {"trian", 2, "trian"},
      {"", 2, "expected a command"}};
  for (const auto& [arguments, status, part] : cases) {
    const ProgramRun run(arguments);
    EXPECT_EQ(run.status, status) << arguments;
    EXPECT_EQ(run.out, "");
    EXPECT_THAT(run.err, HasSubstr(part));
    EXPECT_EQ(std::ranges::count(run.err, '\n'), 1) << run.err;
  }
}

TEST(Program, ARunThatDivergesFails) {
  const ProgramRun run(short_run + "--json --precision fp16 --lr 1e6");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("training diverged"));
}

TEST(Program, InfoListsTheDevices) {
  EXPECT_THAT(ProgramRun("info").out, HasSubstr("cuda     not available: "));
  const auto json = ProgramRun("info --json").json();
  EXPECT_EQ(json.at("default_device"), "cpu");
  EXPECT_GT(json.at("devices").at(0).at("free_bytes"), 0);
}

}  // namespace
}  // namespace halftape
