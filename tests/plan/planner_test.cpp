#include <halftape/io/plan_file.h>

#include <sstream>

#include "support/chain.h"
#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

HT_DEVICE_SUITE(PlannerOn);

/// Values only, so that they are in no pool while the next run is measured.
std::vector<Floats> gradient_values(RandomChain& chain) {
  chain.backward(chain.batch);
  std::vector<Floats> values;
  for (const Tensor& parameter : chain.model.parameters()) values.push_back(values_of(parameter.grad()));
  return values;
}

TEST_P(PlannerOn, RandomChainsKeepTheirBudgetsAndTheirBits) {
  const bool cpu = device().is_cpu();
  const std::int64_t rows = cpu ? 32 : 2;
  std::size_t recomputing_plans = 0;
  for (unsigned seed = 0; seed < (cpu ? 12 : 1); ++seed) {
    SCOPED_TRACE(seed);
    std::vector<Floats> expected;
    {
      RandomChain plain(seed, device(), rows);
      plain.peaks();
      expected = gradient_values(plain);
    }
    const FreshPool pool(device());
    std::vector<Plan> plans;
    {
      // Built under a budget, the model lies in the slab too, so that every byte counts.
      const DryRun dry;
      set_memory_budget(device(), as_needed);
      RandomChain chain(seed, device(), rows);
      // Looking beyond the chain takes longer, so only a few seeds do.
      Planner planner(chain.model, chain.step(),
                      {.chain = seed % 6 == 2 ? std::nullopt : std::optional<std::string>("")});
      const std::size_t least = planner.min_budget();
      const std::size_t most = std::max(least, planner.as_is(GiB).peak_reserved_bytes);
      EXPECT_FALSE(planner.try_plan(least - 1));
      std::mt19937 random(seed);
      std::vector<std::size_t> budgets{least, most};
      while (budgets.size() < (cpu ? 8U : 3U)) budgets.push_back(least + random() % (most - least + 1));
      std::ranges::sort(budgets);
      for (const std::size_t budget : budgets) plans.push_back(planner.plan(budget));
    }
    // The plans that look beyond the chain come first, and are in order among themselves.
    const auto by_chain = std::ranges::find_if(plans, [](const Plan& plan) { return plan.regions.empty(); });
    EXPECT_TRUE(std::ranges::is_sorted(plans.begin(), by_chain, std::greater(), &Plan::extra_cost));
    EXPECT_TRUE(std::ranges::is_sorted(by_chain, plans.end(), std::greater(), &Plan::extra_cost));
    EXPECT_EQ(plans.back().extra_cost, 0);

    for (const Plan& plan : plans) {
      SCOPED_TRACE(plan);
      set_memory_budget(device(), plan.peak_reserved_bytes);
      RandomChain chain(seed, device(), rows);
      apply_plan(chain.model, plan);
      const MemoryStats real = chain.peaks();
      EXPECT_LE(real.peak_reserved_bytes, plan.budget_bytes);
      EXPECT_EQ(real.peak_reserved_bytes, plan.peak_reserved_bytes);
      EXPECT_EQ(real.peak_bytes, plan.peak_bytes);
      EXPECT_TRUE(gradient_values(chain) == expected);
      recomputing_plans += plan.extra_cost > 0 ? 1 : 0;
    }
  }
  EXPECT_GE(recomputing_plans, cpu ? 48U : 1U);
}

struct Mlp {
  explicit Mlp(Device where) : device(where) {
    for (int i = 0; i < 16; ++i) model.push_back(nn::Sequential{nn::Linear(16, 16), nn::GELU()});
    model.to(device);
    optimizer.emplace(model.parameters());
  }

  void take_step(std::int64_t rows) {
    mean(model(ones({rows, 16}, {.device = device}))).backward();
    optimizer->step();
    optimizer->zero_grad();
  }

  Device device;
  nn::Sequential model;
  std::optional<optim::SGD> optimizer;
};

TEST(Planners, AModelThatExistsAlreadyGetsNestedRunsInATightBudget) {
  const FreshPool pool(Device::cpu());
  Mlp mlp(Device::cpu());
  const Step step = [&] { mlp.take_step(16384); };  // Each activation is 1 MiB.
  const Plan plan = plan_memory(mlp.model, step, 13 * MiB);
  EXPECT_GE(plan.runs.size(), 3U) << plan;
  EXPECT_TRUE(mlp.model.checkpoint_runs().empty());
  apply_plan(mlp.model, plan);
  reset_peak_memory(Device::cpu());
  const std::uint64_t taken = memory_stats(Device::cpu()).resource_allocations;
  for (int i = 0; i < 3; ++i) step();
  EXPECT_EQ(memory_stats(Device::cpu()).peak_bytes, plan.peak_bytes);
  EXPECT_EQ(memory_stats(Device::cpu()).peak_reserved_bytes, plan.peak_reserved_bytes);
  EXPECT_EQ(memory_stats(Device::cpu()).resource_allocations, taken);
  EXPECT_THROW(mlp.take_step(65536), OutOfMemory);

  const Plan looser = plan_memory(mlp.model, step, 64 * MiB);
  EXPECT_EQ(looser.extra_matmul_flops, 0);
  apply_plan(mlp.model, looser);
  step();
  EXPECT_EQ(memory_stats(Device::cpu()).reserved_bytes, looser.peak_reserved_bytes);
}

TEST(Planners, APlanHoldsWhenTensorsLiveFromOneStepIntoTheNext) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    const FreshPool pool(Device::cpu());
    std::mt19937 random(seed);
    nn::Sequential model;
    for (std::int64_t width = 4, left = 2 + random() % 3; left > 0; --left) {
      const std::int64_t next = 4 << random() % 4;
      const std::int64_t hidden = 8 << random() % 4;
      model.push_back(nn::Sequential{nn::LayerNorm(width), nn::Linear(width, hidden), nn::GELU(),
                                     nn::Linear(hidden, next)});
      width = next;
    }
    optim::AdamW optimizer(model.parameters());
    Tensor loss;
    const Step step = [&, rows = std::int64_t{64} << random() % 3] {
      loss = mean(model(ones({rows, 4})));
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
    };
    Planner planner(model, step);
    apply_plan(model, planner.plan(planner.min_budget()));
    for (int i = 0; i < 12; ++i) ASSERT_NO_THROW(step()) << "seed " << seed << ", step " << i;
  }
}

TEST(Planners, ARefusalGivesTheSmallestBudgetAndTheLargestBatch) {
  const FreshPool pool(Device::cpu());
  Mlp mlp(Device::cpu());
  const auto plan_for = [&](std::int64_t batch, std::size_t budget) {
    return plan_memory(mlp.model, [&](std::int64_t rows) { mlp.take_step(1024 * rows); }, batch, budget,
                       {.chain = ""});
  };
  try {
    plan_for(32, 6 * MiB);
    FAIL() << "it was accepted";
  } catch (const BudgetTooSmall& refusal) {
    const auto [budget, least, batch, by_planner] = refusal.details();
    EXPECT_LE(plan_for(32, least).peak_reserved_bytes, least);
    EXPECT_LE(plan_for(batch.value(), budget).peak_reserved_bytes, budget);
    EXPECT_THROW(plan_for(*batch + 1, budget), BudgetTooSmall);
    EXPECT_THAT(refusal.what(), HasSubstr("the largest batch that fits is " + std::to_string(*batch)));
    EXPECT_THAT(refusal.what(), HasSubstr(" MiB in model"));
  }
  EXPECT_ERROR(plan_memory(mlp.model, [] {}, GiB, {.chain = "body"}), "named 'body'");
}

TEST(Planners, MeasuredTimesChangeNoWeight) {
  const FreshPool pool(Device::cpu());
  Mlp mlp(Device::cpu());
  const Floats before = values_of(mlp.model.parameters()[0]);
  Planner planner(mlp.model, [&] { mlp.take_step(4096); }, {.measure_time = true});
  EXPECT_EQ(planner.plan(GiB).extra_matmul_flops, 0);
  EXPECT_GT(planner.plan(planner.min_budget()).extra_cost, 0);
  EXPECT_EQ(values_of(mlp.model.parameters()[0]), before);
  EXPECT_FALSE(mlp.model.parameters()[0].grad().defined());
}

TEST(Planners, APlanIsSavedLoadedAndPrinted) {
  const ScratchFolder folder;
  const Plan plan = io::load_plan(fixtures / "plan_v1.json");
  EXPECT_THAT(
      describe_schedule(plan),
      ElementsAre("block 0: recompute the whole block; offload the rest", "blocks 1-2: replay as one run",
                  "  blocks 1-2: in that replay, recompute mlp, activations, norms, weight casts",
                  "block 3: keep everything"));
  EXPECT_EQ(plan.budget_bytes, 100 * MiB);
  io::save_plan(folder / "plan.json", plan);
  EXPECT_EQ(io::load_plan(folder / "plan.json"), plan);

  const auto load_with = [&](const std::string& from, const std::string& to) {
    std::string text = folder.read("plan.json");
    return io::load_plan(folder.write("edited.json", text.replace(text.find(from), from.size(), to)));
  };
  EXPECT_EQ(load_with("{\n", "\xEF\xBB\xBF{\r\n\r\n"), plan);
  EXPECT_ERROR(load_with("\"offload\"", "\"ofload\""), "edited.json\": a block has the unknown key 'ofload'");
  EXPECT_ERROR(load_with("\"begin\": 1", "\"begin\": -1"), "whole number");
  EXPECT_ERROR(load_with("\"format_version\": 1", "\"format_version\": 4"), "version 4");
  Plan current = plan;
  current.stale = false;
  EXPECT_TRUE(plan.stale);
  EXPECT_EQ(io::load_plan(fixtures / "plan_v2.json"), current);
  current.regions = {{"model.down", {SavePolicy::cheap(), {"convs"}, true}},
                     {"time#2", {}, {{0, 9}, {0, 4}}}};
  EXPECT_EQ(io::load_plan(fixtures / "plan_v3.json"), current);
  io::save_plan(folder / "rows.json", current);
  EXPECT_EQ(io::load_plan(folder / "rows.json"), current);
  current.homes = {1, 0.5, 0.25, 0.125, Home::file, 4096};
  std::tie(current.peak_host_bytes, current.bus_bytes, current.step_cost) = std::tuple(8192, 16384, 1e9);
  EXPECT_EQ(io::load_plan(fixtures / "plan_v3_homes.json"), current);
  EXPECT_ERROR(load_with("\"runs\"", "\"rums\""), "is not a plan");

  nn::Sequential other{nn::ReLU(), nn::ReLU(), nn::ReLU(), nn::ReLU()};
  Plan renamed = plan;
  renamed.chain = "";
  EXPECT_ERROR(apply_schedule(other, renamed), "no part 'mlp'");
  EXPECT_FALSE(other[0].is_checkpointed());
  EXPECT_ERROR(apply_plan(other, renamed), "the plan is for cuda:0");
  EXPECT_ERROR(other.set_checkpoint_runs({{0, 2}, {1, 3}}), "crosses another");
}

TEST(Planners, SizesAreReadAsPeopleTypeThem) {
  for (const char* text : {"2GiB", "2 gib", "2g", " 2 Gi ", "2048m", "2.0G", "2147483648", "2147483648 B"})
    EXPECT_EQ(parse_bytes(text), 2 * GiB) << text;
  EXPECT_EQ(parse_bytes("2.5 GB"), 2'500'000'000U);
  EXPECT_EQ(parse_bytes("2 gb"), 2'000'000'000U);
  EXPECT_EQ(parse_bytes("1e3kB"), 1'000'000U);
  for (const char* text : {"", "GiB", "-1g", "2,5GB", "2 000", "nan", "inf", "2ib", "2 gigs", "1e30"})
    EXPECT_ERROR(parse_bytes(text), "expected a size");
}

TEST(Planners, AutoLeavesAMargin) {
  const ScriptedMemory memory(Device::cpu(), true);
  memory->total_bytes = 4 * GiB;
  EXPECT_EQ(auto_budget(Device::cpu()), 4 * GiB - 512 * MiB);
  memory->total_bytes = 80 * GiB;
  EXPECT_EQ(auto_budget(Device::cpu()), 76 * GiB);
}

TEST(PlanInWords, NestsBlocksUnderTheirRuns) {
  Plan plan{.blocks = std::vector<SaveOption>(6), .runs = {{0, 4}, {0, 2}}};
  plan.blocks[3].checkpoint = true;
  EXPECT_THAT(
      describe_schedule(plan),
      ElementsAre("blocks 0-3: replay as one run", "  blocks 0-1: replay as one run",
                  "    blocks 0-1: in that replay, keep everything",
                  "  block 2: in that replay, keep everything",
                  "  block 3: in that replay, recompute the whole block", "blocks 4-5: keep everything"));
}

}  // namespace
}  // namespace halftape
