#include "support/program.h"
#include "support/tensors.h"

namespace halftape {
namespace {

const std::string shared_job =
    "train --json --layers 2 --width 16 --heads 2 --seq 8 --sample 0 --precision fp32 "
    "schedule.total_steps=20 ";
/// Open MPI never frees some of what it allocates.
const std::string two_ranks = "ASAN_OPTIONS=detect_leaks=0 timeout 120 " HALFTAPE_TWO_RANKS;
const std::string three_ranks = "OMP_NUM_THREADS=1 " + two_ranks.substr(0, two_ranks.size() - 1) + '3';

void expect_close(const ProgramRun& run, const Floats& expected, std::size_t first = 0) {
  ASSERT_EQ(run.status, 0) << run.err;
  const Floats losses = run.json().at("losses");
  ASSERT_EQ(first + losses.size(), expected.size());
  for (std::size_t i = 0; i < losses.size(); ++i)
    EXPECT_NEAR(losses[i], expected[first + i], 1e-5) << "step " << i;
}

TEST(TwoRanks, MatchOneWithTwiceTheBatch) {
  const ScratchFolder folder;
  const std::string validated =
      "--val-batches 2 --val-data " + folder.write("val.txt", std::string(99, 'a') + "bcdefg");
  for (const std::string& flags : {validated, std::string("--recompute all --accumulate 2 --no-shuffle")}) {
    const ProgramRun alone(shared_job + flags + " --steps 20 --batch 6");
    const ProgramRun both(shared_job + flags + " --steps 20 --batch 3", two_ranks);
    expect_close(both, alone.json().at("losses"));
    EXPECT_EQ(both.json().at("ranks"), 2);
    EXPECT_EQ(both.err.find("Training"), both.err.rfind("Training")) << "only rank 0 prints";
    if (flags == validated) {
      EXPECT_NEAR(both.json().at("val_loss"), alone.json().at("val_loss"), 1e-5);
    }
  }
}

TEST(TwoRanks, ResumeAsOneAndBackAgain) {
  for (const char* order : {"", "--no-shuffle"}) {
    const ScratchFolder folder;
    Floats expected = ProgramRun(shared_job + order + " --steps 12 --batch 4").json().at("losses");
    const std::string resume = "train --json --resume " + folder / "run";
    ASSERT_EQ(ProgramRun(shared_job + order + " --steps 4 --batch 2 --save-every 2 --out " + folder / "run",
                         two_ranks)
                  .status,
              0);
    expect_close(ProgramRun(resume + " --steps 8 --batch 4"), {expected.begin(), expected.begin() + 8}, 4);
    expect_close(ProgramRun(resume + " --steps 12 --batch 2", two_ranks), expected, 8);
    EXPECT_EQ(std::ranges::count(folder.read("run/metrics.jsonl"), '\n'), 12);
  }
}

TEST(TwoRanks, ResumeBitForBitWithDropout) {
  const ScratchFolder folder;
  const std::string flags = shared_job + "--batch 2 --dropout 0.2 --precision fp16 ";
  const Floats whole = ProgramRun(flags + "--steps 6", two_ranks).json().at("losses");
  ASSERT_EQ(ProgramRun(flags + "--steps 3 --out " + folder / "run", two_ranks).status, 0);
  const ProgramRun rest("train --json --steps 6 --resume " + folder / "run", two_ranks);
  EXPECT_EQ(rest.json().at("losses").get<Floats>(), Floats(whole.begin() + 3, whole.end()));
}

TEST(TwoRanks, KeepToAPlanThatCountsTheirBuckets) {
  const std::string job = "--json --layers 4 --width 64 --seq 8 --batch 1 --sample 0 --steps 4 ";
  const auto least = [&](const std::string& more) {
    return ProgramRun("plan " + job + more, "OMP_NUM_THREADS=1")
        .json()
        .at("min_budget_bytes")
        .get<std::size_t>();
  };
  EXPECT_GT(least("--ranks 2"), least(""));
  const std::string flags = job + "--budget " + std::to_string(least("--ranks 2"));
  const ProgramRun predicted("plan --ranks 2 " + flags, "OMP_NUM_THREADS=1");
  const ProgramRun real("train " + flags, "OMP_NUM_THREADS=1 " + two_ranks);
  ASSERT_EQ(real.status, 0) << real.err;
  for (const char* key : {"peak_bytes", "peak_reserved_bytes"})
    EXPECT_EQ(real.json().at(key), predicted.json().at(key));
}

TEST(ThreeRanksInShards, MatchOneInUnderThreeFifthsOfItsMemory) {
  const std::string flags =
      shared_job + "--width 128 --layers 4 --steps 4 --val-split 0.001 --val-batches 1 --accumulate 2 ";
  const nlohmann::json alone = ProgramRun(flags + "--batch 3", "OMP_NUM_THREADS=1").json();
  const ProgramRun sharded(flags + "--batch 1 --shard", three_ranks);
  expect_close(sharded, alone.at("losses"));
  EXPECT_NEAR(sharded.json().at("val_loss"), alone.at("val_loss"), 1e-5);
  EXPECT_LT(sharded.json().at("peak_bytes"), 0.6 * alone.at("peak_bytes").get<double>());
}

TEST(ThreeRanksInShards, ValidateOnRowsThatDoNotDivideAmongThem) {
  const ScratchFolder folder;
  const std::string flags = shared_job + "--width 64 --steps 1 --val-data " +
                            folder.write("val.txt", std::string(50, 'a') + "bcdefgh");
  EXPECT_NEAR(ProgramRun(flags + " --batch 2 --shard", three_ranks).json().at("val_loss"),
              ProgramRun(flags + " --batch 6").json().at("val_loss"), 1e-5);
}

TEST(ThreeRanksInShards, KeepToTheirPlanAndSaveAndSampleInsideIt) {
  const ScratchFolder folder;
  const std::string job = "--json --layers 4 --width 64 --seq 16 --batch 2 --steps 3 --sample 3 --shard ";
  const auto plan = [&](const std::string& more) {
    return ProgramRun("plan --ranks 3 " + job + more, "OMP_NUM_THREADS=1").json();
  };
  const std::string budget = "--budget " + plan("").at("min_budget_bytes").dump();
  const ProgramRun real("train " + job + budget + " --out " + folder / "run", three_ranks);
  ASSERT_EQ(real.status, 0) << real.err;
  for (const char* key : {"peak_bytes", "peak_reserved_bytes"})
    EXPECT_EQ(real.json().at(key), plan(budget).at(key));
  EXPECT_EQ(real.json().at("sample").get<std::string>().substr(0, 9), "On Monday");
  EXPECT_EQ(real.json().at("losses"), ProgramRun("train " + job, three_ranks).json().at("losses"));
}

TEST(ThreeRanksInShards, ResumeAsAnyNumberShardedOrNot) {
  const ScratchFolder folder;
  const std::string flags = shared_job + "--width 64 ";
  const Floats expected = ProgramRun(flags + "--steps 10 --batch 6").json().at("losses");
  const auto first = [&](int steps) { return Floats(expected.begin(), expected.begin() + steps); };
  const std::string resume = "train --json --resume " + folder / "run";
  expect_close(
      ProgramRun(flags + "--steps 2 --batch 2 --shard --save-every 1 --out " + folder / "run", three_ranks),
      first(2));
  expect_close(ProgramRun(resume + " --steps 4 --batch 3", two_ranks), first(4), 2);
  expect_close(ProgramRun(resume + " --steps 6 --batch 6"), first(6), 4);
  expect_close(ProgramRun(resume + " --steps 8 --batch 3 --no-shard", two_ranks), first(8), 6);
  expect_close(ProgramRun(resume + " --steps 10 --batch 2 --shard", three_ranks), expected, 8);
}

TEST(TwoRanks, AFailedRankEndsTheJob) {
  const ScratchFolder folder;
  const auto when_rank_1_runs = [&](const std::string& command) {
    const std::string script =
        folder.write("rank.sh", "[ $OMPI_COMM_WORLD_RANK = 1 ] && " + command + "\nexec \"$@\"\n");
    const ProgramRun run(shared_job + "--steps 100000000", two_ranks + " sh " + script);
    EXPECT_NE(run.status, 0);
    EXPECT_NE(run.status, 124) << "it hung";
    return run.err;
  };
  EXPECT_THAT(when_rank_1_runs("exec \"$@\" --data missing.txt"), HasSubstr("halftape: rank 1: "));
  EXPECT_THAT(when_rank_1_runs("exec \"$@\" --width 32"), HasSubstr("differ from rank 0's"));
  EXPECT_THAT(when_rank_1_runs("exec \"$@\" --width 64 --shard"), HasSubstr("halftape: "));
  when_rank_1_runs("{ (sleep 2; kill -KILL $$) & }");
}

TEST(TwoRanks, OfAnotherMpiAreRefused) {
  const ProgramRun run(shared_job + "--steps 1",
                       "ASAN_OPTIONS=detect_leaks=0 PMI_SIZE=2 OMPI_MCA_ess_singleton_isolated=1");
  EXPECT_THAT(run.err, HasSubstr("the launcher started 2 ranks, but MPI sees 1"));
}

TEST(TwoRanks, AreFoundByTheirPmixRankAlone) {
  const ProgramRun run(shared_job + "--steps 1",
                       two_ranks + " env -u OMPI_COMM_WORLD_SIZE -u OMPI_COMM_WORLD_RANK");
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.json().at("ranks"), 2);
  const std::string alone = "ASAN_OPTIONS=detect_leaks=0 OMPI_MCA_ess_singleton_isolated=1 ";
  EXPECT_THAT(ProgramRun(shared_job + "--steps 1", alone + "PMIX_RANK=1").err,
              HasSubstr("the launcher started rank 1, but MPI sees rank 0 of 1"));
  EXPECT_THAT(ProgramRun(shared_job + "--steps 1", alone + "PMIX_RANK=0 SLURM_STEP_NUM_TASKS=4").err,
              HasSubstr("the launcher started 4 ranks, but MPI sees 1"));
}

TEST(TwoRanks, NeedTokensForBothTheirBatches) {
  const ScratchFolder folder;
  const std::string flags = shared_job + "--steps 2 --batch 2 --no-shuffle --data ";
  EXPECT_EQ(ProgramRun(flags + folder.write("enough.txt", std::string(33, 'a')), two_ranks).status, 0);
  EXPECT_THAT(ProgramRun(flags + folder.write("short.txt", std::string(32, 'a')), two_ranks).err,
              HasSubstr("on each of 2 ranks needs 33"));
}

}  // namespace
}  // namespace halftape
