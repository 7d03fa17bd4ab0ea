#include <halftape/io/safetensors.h>

#include <algorithm>
#include <regex>

#include "support/program.h"
#include "support/tensors.h"

namespace halftape {
namespace {

const std::string deep = " --layers 5 --width 16 --heads 2 --seq 32 --batch 8 --steps 3 --dropout 0.1 ";

nlohmann::json answer(const std::string& command, const std::string& flags) {
  return ProgramRun(command + " --json" + deep + "--sample 2 " + flags).json();
}

std::string budget_of(std::size_t bytes) { return " --budget " + std::to_string(bytes); }

TEST(BudgetFlag, APlanPredictsTheRunToTheByte) {
  const ScratchFolder folder;
  const std::string extras = "--val-data " + folder.write("val.txt", std::string(400, 'a')) +
                             " --val-every 1 --overwrite --out " + folder / "run";
  for (const std::string& flags : {std::string("--precision fp32"),
                                   "--precision fp16 --accumulate 2 --optimizer-state bf16 " + extras}) {
    const auto unplanned = answer("plan", flags);
    const std::size_t least = unplanned.at("min_budget_bytes");
    const std::size_t middle = (least + unplanned.at("peak_bytes").get<std::size_t>()) / 2;
    const auto expected = answer("train", flags).at("losses");
    for (const std::string& memory : {std::string(), std::string(" --recompute 0.5"), budget_of(least),
                                      budget_of(middle), " --recompute all" + budget_of(middle)}) {
      SCOPED_TRACE(flags + memory);
      const auto plan = answer("plan", flags + memory);
      const auto run = answer("train", flags + memory);
      EXPECT_EQ(plan.at("fits"), true);
      for (const char* key : {"peak_bytes", "peak_reserved_bytes", "peak_bytes_by_category"})
        EXPECT_EQ(run.at(key), plan.at(key));
      EXPECT_EQ(run.at("losses"), expected);
      if (!plan.at("budget_bytes").is_null()) {
        EXPECT_LE(run.at("peak_reserved_bytes"), plan.at("budget_bytes"));
      }
    }
  }
}

TEST(BudgetFlag, APlanHoldsWithoutThePool) {
  const auto run = [](const std::string& command) {
    return ProgramRun(command + deep + "--json --sample 0", "HALFTAPE_NO_POOL=1").json();
  };
  const std::size_t least = run("plan").at("min_budget_bytes");
  EXPECT_EQ(run("train" + budget_of(least)).at("peak_reserved_bytes"), least);
}

TEST(BudgetFlag, AnImpossibleBudgetIsRefusedWithWhatWouldWork) {
  const std::size_t least = answer("plan", "--batch 256").at("min_budget_bytes");
  const std::string budget = "--batch 256" + budget_of(least * 9 / 10);
  const auto plan = answer("plan", budget);
  EXPECT_EQ(plan.at("fits"), false);
  const int batch = plan.at("largest_batch");
  EXPECT_EQ(answer("plan", budget + " --batch " + std::to_string(batch)).at("fits"), true);
  EXPECT_EQ(answer("plan", budget + " --batch " + std::to_string(batch + 1)).at("fits"), false);

  const ProgramRun run("train" + deep + budget);
  EXPECT_EQ(run.status, 1);
  EXPECT_EQ(std::ranges::count(run.err, '\n'), 1);
  EXPECT_THAT(run.err, HasSubstr("the largest batch that fits is " + std::to_string(batch)));
  const std::size_t start = run.err.find("works is ") + 9;
  EXPECT_EQ(ProgramRun("train" + deep + "--batch 256 --budget " +
                       run.err.substr(start, run.err.find(',', start) - start))
                .status,
            0);
  EXPECT_EQ(ProgramRun("train --budget 2,5GB").status, 2);
  EXPECT_THAT(ProgramRun("plan --device cuda --budget auto").err, HasSubstr("not available"));
}

TEST(BudgetFlag, ASavedPlanIsFollowedAndCheckedAgain) {
  const ScratchFolder folder;
  const std::size_t least = answer("plan", "").at("min_budget_bytes");
  const auto plan = answer(
      "plan", budget_of(least) + " --save " + folder / "plan.json --timeline " + folder / "trace.json");
  EXPECT_EQ(answer("train", "--plan " + folder / "plan.json").at("peak_reserved_bytes"),
            plan.at("peak_reserved_bytes"));
  EXPECT_THAT(ProgramRun("train" + deep + "--batch 16 --plan " + folder / "plan.json").err,
              HasSubstr("largest batch that fits is 8"));
  EXPECT_THAT(ProgramRun("train --plan " + folder / "plan.json").err,
              HasSubstr("for 5 blocks, but the model has 4"));
  EXPECT_EQ(ProgramRun("train --steps 1 --sample 0 --batch 2 --plan " + (fixtures / "plan_v1.json").string())
                .status,
            0);

  answer("train", "--plan " + folder / "plan.json --out " + folder / "run");
  std::filesystem::remove(folder / "plan.json");
  const std::string resume = "train --json --resume " + folder / "run --steps ";
  EXPECT_EQ(ProgramRun(resume + "6").json().at("peak_bytes"), plan.at("peak_bytes"));
  EXPECT_THAT(ProgramRun(resume + "7 --recompute none" + budget_of(least)).err,
              HasSubstr("left to the planner"));
  EXPECT_EQ(ProgramRun(resume + "7 --recompute none").status, 0);
  EXPECT_EQ(ProgramRun(resume + "8" + budget_of(least)).status, 0);

  std::size_t peak = 0;
  const auto trace = nlohmann::json::parse(folder.read("trace.json"));
  for (const auto& event : trace.at("traceEvents")) {
    if (event.at("ph") == "C") peak = std::max<std::size_t>(peak, event.at("args").at("total"));
  }
  EXPECT_EQ(peak, plan.at("peak_bytes"));
  EXPECT_THAT(folder.read("trace.json"), HasSubstr(R"("name":"recompute")"));
}

TEST(BudgetFlag, Gpt2ReachesItsTargetsOnAGpuThatIsNotHere) {
  const auto plan = [](const std::string& flags) {
    return ProgramRun("plan --json --model gpt2 --device cuda --precision bf16 " + flags).json();
  };
  EXPECT_LE(plan("--recompute none").at("peak_bytes"), 4650 * MiB);
  const auto roomy = plan("--budget 3850MiB");
  EXPECT_EQ(roomy.at("fits"), true);
  EXPECT_EQ(roomy.at("extra_matmul_flops"), 0);
  EXPECT_EQ(plan("--budget 2250MiB").at("fits"), true);
  EXPECT_EQ(plan("--budget 1800MiB --no-offload").at("fits"), false);
  EXPECT_EQ(plan("--budget 1800MiB --no-offload --optimizer-state bf16").at("fits"), true);
}

TEST(Sweep, WritesACsvAndAPageThatStandsAlone) {
  const ScratchFolder folder;
  const std::string model = folder / "<b>&model";
  copy(fixtures / "gpt2", model);
  const std::string flags = "sweep --model '" + model + "' --data " +
                            folder.write("a.bin", std::string(200, '\0')) +
                            " --precisions BF16,fp32 --budgets 1k,'2 mb' --steps 3 --out ";
  ASSERT_EQ(ProgramRun(flags + folder / "real").status, 0);
  ASSERT_EQ(ProgramRun(flags + folder / "dry --dry").status, 0);
  for (const std::string run : {"real", "dry"}) {
    const std::string csv = folder.read(run + "/sweep.csv");
    EXPECT_EQ(std::ranges::count(csv, '\n'), 7);
    EXPECT_EQ(std::ranges::count(csv, ','), 7 * 18);
    EXPECT_THAT(csv, HasSubstr("\ncpu,bf16,1024,false,"));
    const auto row = run == "real" ? R"(fp32,2000000,true,\d+,(\d+,\d+),0,\d+,\w+,\1,)"
                                   : R"(fp32,2000000,true,[\d,]+\w+,,,,,,0,0,,\n)";
    EXPECT_TRUE(std::regex_search(csv, std::regex(row))) << csv;
    const std::string page = folder.read(run + "/sweep.html");
    EXPECT_THAT(page, HasSubstr(run == "real" ? "Measured time of a step" : "it is not a time"));
    EXPECT_THAT(page, HasSubstr("&#60;b&#62;&#38;model"));
    for (const char* part : {"Bold rows", "<th>Host<th>Bus", "<th>Spread"})
      EXPECT_THAT(page, HasSubstr(part));
    EXPECT_THAT(folder.read(run + "/timelines.svg"), HasSubstr("One step, bf16 with no budget"));
    for (const char* absent : {"<b>", "<script", "src=", "href=", "nan"})
      EXPECT_THAT(page, Not(HasSubstr(absent)));
  }
}

TEST(BudgetFlag, WhatVersion1SavedStillRunsWhenItsBytesFallShort) {
  const ScratchFolder folder;
  const auto expected = answer("train", "").at("losses");
  const std::size_t least = answer("plan", "").at("min_budget_bytes");
  const std::size_t most =
      answer("plan", "--budget 1GiB --save " + folder / "plan.json").at("peak_reserved_bytes");
  auto plan = nlohmann::json::parse(folder.read("plan.json"));
  const auto train_within = [&](std::size_t budget, int version) {
    plan["budget_bytes"] = budget;
    plan["format_version"] = version;
    return ProgramRun("train --json --sample 0" + deep + "--plan " + folder.write("old.json", plan.dump()));
  };
  EXPECT_THAT(train_within(most - 1, 2).err, HasSubstr("does not fit"));
  EXPECT_THAT(train_within(least / 2, 1).err, HasSubstr("does not fit"));
  for (const std::size_t budget : {most - 1, least - 1}) {
    const ProgramRun run = train_within(budget, 1);
    EXPECT_THAT(run.err, HasSubstr(budget < least ? "is raised by 1 B" : "planned again"));
    EXPECT_EQ(run.json().at("losses"), expected);
    EXPECT_LE(run.json().at("peak_reserved_bytes"), std::max(budget, least));
  }

  answer("train", "--out " + folder / "run" + budget_of(least));
  auto manifest = nlohmann::json::parse(folder.read("run/training_state.json"));
  auto& metadata = manifest.at("metadata");
  metadata.erase("budget_version");
  metadata["config"] = std::regex_replace(metadata.at("config").get<std::string>(),
                                          std::regex(std::to_string(least)), std::to_string(least - 1));
  folder.write("run/training_state.json", manifest.dump());
  for (const std::string steps : {"4", "5"}) {
    const ProgramRun resumed("train --resume " + folder / "run" + " --steps " + steps);
    EXPECT_EQ(resumed.status, 0);
    EXPECT_THAT(resumed.err, HasSubstr("is raised by 1 B"));
  }
  // The config that those runs left beside them is raised again, but today's is taken at its word.
  const std::string stored = folder.read("run/resolved_config.yaml");
  const auto train_from = [&](const std::string& text) {
    return ProgramRun("train out=null --config " + folder.write("again.yaml", text));
  };
  EXPECT_THAT(train_from(stored).err, HasSubstr("is raised by 1 B"));
  EXPECT_THAT(
      train_from(std::regex_replace(stored, std::regex("format_version: 1"), "format_version: 2")).err,
      HasSubstr("does not fit"));
}

TEST(BudgetFlag, APlanForManyMicroBatchesHoldsAndCountsThemAll) {
  const std::string small =
      " --json --layers 3 --width 8 --heads 1 --seq 40 --batch 2 --device cpu --accumulate ";
  const double one = ProgramRun("plan" + small + "1").json().at("matmul_flops");
  for (const int count : {13, 64, 151}) {
    const auto plan = ProgramRun("plan" + small + std::to_string(count)).json();
    EXPECT_NEAR(plan.at("matmul_flops"), count * one, one / 1000);
    const ProgramRun run("train --steps 2 --sample 0" + small + std::to_string(count) +
                         budget_of(plan.at("min_budget_bytes")));
    EXPECT_EQ(run.status, 0) << run.err;
  }
}

TEST(BudgetFlag, AHugeBatchAndADeepModelGetAnAnswer) {
  const std::string gpt2 = "plan --json --model gpt2 --device cuda --budget 3GB --batch ";
  EXPECT_EQ(ProgramRun(gpt2 + "1000000000").json().at("largest_batch"),
            ProgramRun(gpt2 + "1000").json().at("largest_batch"));

  const std::string deep_and_thin = "plan --json --layers 140 --width 8 --heads 1 --seq 64 --device cpu";
  const std::size_t by_hand =
      ProgramRun(deep_and_thin + " --recompute all --budget 1GiB").json().at("peak_reserved_bytes");
  EXPECT_LT(ProgramRun(deep_and_thin).json().at("min_budget_bytes"), by_hand);
}

TEST(BudgetFlag, AccumulationKeepsOneGradientOfTheTiedTableAndIsNamedInARefusal) {
  const std::string gpt2 = "plan --model gpt2 --device cuda --precision bf16 --batch 1 ";
  const std::size_t for_one = ProgramRun(gpt2 + "--json").json().at("min_budget_bytes");
  const auto refused = ProgramRun(gpt2 + "--json --accumulate 8" + budget_of(for_one)).json();
  EXPECT_LE(refused.at("min_budget_bytes"), 2150 * MiB);
  EXPECT_EQ(refused.at("refused_for_accumulation"), true);

  const std::string small = deep + "--batch 1 --accumulate 2";
  const std::size_t least = answer("plan", "--batch 1").at("min_budget_bytes");
  EXPECT_THAT(ProgramRun("train" + small + budget_of(least)).err,
              HasSubstr("accumulation is what does not fit"));
  EXPECT_THAT(ProgramRun("train" + small + budget_of(least / 2)).err, Not(HasSubstr("accumulation")));
}

TEST(BudgetFlag, LoadingStaysWithinTheLeastBudget) {
  const ScratchFolder folder;
  const std::string flags = " --seq 8 --batch 1 --sample 0 ";
  ASSERT_EQ(ProgramRun("train --layers 1 --width 64 --vocab 20000 --steps 1 --out " + folder / "base" + flags)
                .status,
            0);
  StateDict weights = io::load_safetensors(folder / "base");
  weights["lm_head.weight"] = weights.at("transformer.wte.weight").to(DType::f64);
  io::save_safetensors(folder / "base/model.safetensors", weights);

  const std::string tune = flags + "--optimizer-state bf16 --model " + folder / "base";
  const std::size_t least = ProgramRun("plan --json" + tune).json().at("min_budget_bytes");
  EXPECT_EQ(ProgramRun("train --steps 1 --out " + folder / "tuned" + tune + budget_of(least)).status, 0);
  EXPECT_EQ(ProgramRun("train --steps 2 --resume " + folder / "tuned").status, 0);
}

TEST(BudgetFlag, OneAboveWhatIsFreeGetsAWarning) {
  for (const std::string command : {"plan", "train"}) {
    EXPECT_THAT(ProgramRun(command + deep + "--budget 900TB").err, HasSubstr("that cpu has free"));
    EXPECT_THAT(ProgramRun(command + deep + "--budget 64MiB").err, Not(HasSubstr("warning")));
  }
}

}  // namespace
}  // namespace halftape
