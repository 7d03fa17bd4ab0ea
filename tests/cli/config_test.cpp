#include <halftape/config/config.h>

#include <algorithm>

#include "support/program.h"
#include "support/tensors.h"

namespace halftape {
namespace {

const std::string small_yaml =
    "model: {layers: 1, width: 16, heads: 2}\nseq: 8\nbatch: 2\nsteps: 4\nsample: 0\n";

Floats configured_losses(const std::string& arguments) {
  return ProgramRun("train --json " + arguments).json().at("losses");
}

TEST(ConfigFlag, AFileOverridesAndFlagsSayTheSame) {
  const ScratchFolder folder;
  const std::string plain = "--config " + folder.write("plain.yaml", small_yaml);
  const Floats expected =
      configured_losses("--layers 1 --width 16 --heads 2 --seq 8 --batch 2 --steps 4 --lr 0.01 --no-shuffle");
  EXPECT_NE(configured_losses(plain), expected);
  EXPECT_EQ(configured_losses(plain + " optimizer.lr=1e-2 shuffle=False"), expected);
  EXPECT_EQ(configured_losses("optimizer.lr=5 --lr 1e-2 " + plain + " --no-shuffle"), expected);
  const std::string typed =
      "\xEF\xBB\xBF# caf\xC3\xA9\r\n" + small_yaml +
      "rate: 1E-2\r\noptimizer:\r\n  lr: ${rate}\r\n  _partial_: True\r\nshuffle: No\r\n";
  EXPECT_EQ(configured_losses("--config " + folder.write("typed.yaml", typed) + " --out " + folder / "a"),
            expected);

  EXPECT_EQ(config::Config::load(folder / "a/resolved_config.yaml").get<double>("optimizer.lr"), 0.01);
  EXPECT_THAT(folder.read("a/resolved_config.yaml"), Not(HasSubstr("${")));
  EXPECT_EQ(configured_losses("--config " + folder / "a/resolved_config.yaml --out " + folder / "b"),
            expected);
}

TEST(ConfigFlag, TargetsChooseTheOptimiserAndSchedule) {
  const ScratchFolder folder;
  const std::string config =
      folder.write("a.yaml", small_yaml +
                                 "optimizer: {_target_: halftape.optim.SGD, lr: 0.5}\n"
                                 "schedule: {_target_: halftape.optim.constant, warmup_steps: 4}");
  EXPECT_NE(configured_losses("--config " + config + " --out " + folder / "a"),
            configured_losses("--config " + config + " optimizer.momentum=0.9"));
  EXPECT_THAT(folder.read("a/metrics.jsonl"), HasSubstr("\"lr\":0.375"));
  EXPECT_THAT(folder.read("a/training_state.safetensors"), Not(HasSubstr("moment")));
}

TEST(ConfigFlag, TheScheduleSwitchesOnTopOfAnyLayer) {
  const ScratchFolder folder;
  const std::string file = "--config " + folder.write("a.yaml", small_yaml + "schedule:\n#  min_factor: 0\n");
  const Floats cosine = configured_losses(file + " --schedule cosine --out " + folder / "a");
  const Floats constant =
      configured_losses(file + " --schedule constant schedule.warmup_steps=1 --out " + folder / "b");
  EXPECT_NE(cosine, constant);
  const auto again = [&](const std::string& run, const std::string& schedule) {
    return configured_losses("--config " + folder / run + "/resolved_config.yaml --schedule " + schedule +
                             " out=null");
  };
  EXPECT_EQ(again("a", "constant"), constant);
  EXPECT_EQ(again("b", "cosine"), cosine);
  EXPECT_EQ(configured_losses("--steps 5 --schedule cosine --resume " + folder / "b").size(), 1U);
  EXPECT_THAT(ProgramRun("train --model small --config " + folder / "a/resolved_config.yaml").err,
              HasSubstr("another model"));
}

TEST(ConfigFlag, AMistakeGivesOneLineWithItsPath) {
  const ScratchFolder folder;
  for (const auto& [yaml, part] :
       {std::pair{"stpes: 3", "a.yaml\": stpes: unknown key"},
        {"optimizer: {learning_rate: 1}", "optimizer.learning_rate: halftape.optim.AdamW has no"},
        {"model: {_target_: halftape.nn.ReLU}\nseq: 8", "model: expected halftape::train::LanguageModel"},
        {"steps: 2.5", "steps: expected a whole number"},
        {"steps: 0", "steps: expected 1 to"},
        {"precision: fp8", "precision: expected"},
        {"preset: huge", "preset: expected"},
        {"format_version: 99", "reads versions 1 and 2"},
        {"lr: 1e-4", "lr: unknown key (did you mean optimizer.lr?)"},
        {"draw_by: row", "draw_by: expected step or micro_batch"},
        {"- a", "expected keys and values"},
        {"seed: ${seed}", "back to here"}}) {
    const ProgramRun run("train --out " + folder / "out --config " + folder.write("a.yaml", yaml));
    EXPECT_EQ(run.status, 1);
    EXPECT_THAT(run.err, HasSubstr(part));
    EXPECT_EQ(std::ranges::count(run.err, '\n'), 1) << run.err;
  }
  EXPECT_FALSE(exists(folder.path() / "out"));
  EXPECT_THAT(ProgramRun("train model.widht=3").err, HasSubstr("there is no key 'model.widht'"));
}

TEST(ConfigFlag, TheExampleFineTunes) {
  const ScratchFolder folder;
  const std::string example = "--config " HALFTAPE_SOURCE_DIR "/examples/fine_tune.yaml ";
  EXPECT_THAT(ProgramRun("train " + example).err, HasSubstr("pretrained: a value is required"));
  const std::string tokens = folder.write("a.bin", bytes_of(std::vector<std::uint16_t>(40, 3)));
  EXPECT_EQ(configured_losses(example + "seq=6 steps=12 data=" + tokens +
                              " out=" + folder / "a pretrained=" + (fixtures / "gpt2").string())
                .size(),
            12U);
}

TEST(ConfigFlag, TimersFollowTheEnvironment) {
  const ScratchFolder folder;
  const std::string command = "train --steps 1 --config " + folder.write("a.yaml", small_yaml);
  EXPECT_THAT(ProgramRun(command).err, Not(HasSubstr("time:")));
  const std::string lines = ProgramRun(command, "TIMER_ENABLED=1 RANK=2").err;
  for (const char* part : {"\n    [rank2] [forward] time: ", "\n    [rank2] [backward]",
                           "\n    [rank2] [optimizer]", "\n[rank2] [step]"})
    EXPECT_THAT(lines, HasSubstr(part));
  EXPECT_THAT(ProgramRun(command, "TIMER_ENABLED=1 TIMER_SHOW_RANK=0").err, HasSubstr("\n[step] time: "));
}

}  // namespace
}  // namespace halftape
