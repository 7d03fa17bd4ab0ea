#include "bench/region_models.h"
#include "support/planning.h"
#include "support/tensors.h"

namespace halftape {
namespace {

const Device host = Device::cpu();

/// Values only, so that they are in no pool while the next run is measured.
template <class Model>
std::vector<Floats> seeded_gradients(Model& model, Device device) {
  manual_seed(1);
  model.loss(device, bench::natural).backward();
  std::vector<Floats> values;
  for (const Tensor& parameter : model.parameters()) {
    values.push_back(values_of(parameter.grad()));
    parameter.set_grad({});
  }
  return values;
}

/// At its least budget the model really runs inside it, with the same gradients, and in no more than
/// `by_hand`.
template <class Model>
void check_least_plan(Model model, Device device, int by_hand) {
  model.to(device);
  const std::vector<Floats> expected = seeded_gradients(model, device);
  const FreshPlan fresh(device);
  const Step step = bench::step_of(model, device);
  const DryRunReport hand =
      dry_run(bench::step_of(model, device, by_hand), {.device = device, .under_budget = true});
  Planner planner(step);
  const Plan plan = planner.plan(planner.min_budget());
  SCOPED_TRACE(plan);
  EXPECT_LE(plan.peak_reserved_bytes, hand.peak_reserved_bytes);
  EXPECT_GT(plan.extra_cost, 0);
  EXPECT_FALSE(planner.try_plan(plan.peak_reserved_bytes - 1));

  apply_schedule(planner.plan(hand.peak_reserved_bytes));
  EXPECT_LE(dry_run(step, {.device = device}).cost, hand.cost);

  apply_plan(plan);
  reset_peak_memory(device);
  for (int i = 0; i < 2; ++i) step();
  EXPECT_EQ(memory_stats(device).peak_bytes, plan.peak_bytes);
  EXPECT_EQ(memory_stats(device).peak_reserved_bytes, plan.peak_reserved_bytes);
  EXPECT_TRUE(seeded_gradients(model, device) == expected);
}

TEST(AnyModel, AUNetWithLongSkips) { check_least_plan(bench::UNet(2, 32, 4), host, 511); }
TEST(AnyModel, AnEncoderAndADecoder) { check_least_plan(bench::EncoderDecoder(2, 32, 16), host, 48); }
TEST(AnyModel, AnLstm) { check_least_plan(bench::Lstm(32, 150, 16), host, 15); }

HT_DEVICE_SUITE(PlannerOnAScan);

TEST_P(PlannerOnAScan, ASimulationWithNoModules) {
  check_least_plan(bench::Oscillators(512, device().is_cpu() ? 60 : 12), device(), 1);
}

TEST(AnyModel, WhatAReplayMakesIsPutDownToItsOwnRegion) {
  const FreshPlan fresh(host);
  const Tensor weight = zeros({MiB}, {.requires_grad = true});
  const auto large = [](const Tensor& x) { return sum(tanh(tanh(tanh(x)))); };
  const auto both = [large](const Tensor& x) {
    return region(
        "small", [](const Tensor& y) { return tanh(y); }, region("large", large, x));
  };
  const Planner planner([&] {
    region("outer", both, weight).backward();
    weight.set_grad({});
  });
  const Plan replays_all{.regions = {{.path = "outer", .option = {.checkpoint = true}}}};
  EXPECT_THAT(planner.describe_peak(replays_all),
              ::testing::AllOf(HasSubstr("MiB in outer.large"), ::testing::Not(HasSubstr("outer.small"))));
}

TEST(AnyModel, ALongScanRunsInTheRoomOfFewStates) {
  constexpr std::int64_t steps = 3000;
  const FreshPlan fresh(host);
  const DryRun dry;
  set_memory_budget(host, as_needed);
  const Tensor weight = zeros({MiB}, {.requires_grad = true});
  std::int64_t forwards = 0;
  const Step step = [&] {
    sum(scan("time", steps, weight * 1, [&](std::int64_t, const Tensor& x) {
      return (++forwards, tanh(x * weight));
    })).backward();
    weight.set_grad({});
  };
  const Plan plan = plan_memory(step, memory_stats(host).reserved_bytes + 40 * weight.nbytes());
  EXPECT_THAT(describe_schedule(plan), ::testing::Contains(HasSubstr(" runs, nested ")));
  apply_plan(plan);
  forwards = 0;
  step();
  // Revolve needs 2.7 more forwards with 36 states, and a step here keeps two.
  EXPECT_LE(forwards, 4 * steps);
}

/// Two chains, of which the first has the more weights.
struct TwoChains : nn::Module {
  TwoChains() {
    for (int i = 0; i < 4; ++i) {
      first->push_back(nn::Sequential{nn::Linear(16, 64), nn::GELU(), nn::Linear(64, 16)});
      second->push_back([this](const Tensor& x) {
        replays += is_recomputing() ? 1 : 0;
        return tanh(exp(tanh(exp(x))));
      });
    }
  }

  Tensor forward(const Tensor& x) override { return (*second)((*first)(x)); }

  Step step() {
    return [this] {
      sum((*this)(ones({4096, 16}))).backward();
      zero_grad();
    };
  }

  std::shared_ptr<nn::Sequential> first = register_module("first", nn::Sequential());
  std::shared_ptr<nn::Sequential> second = register_module("second", nn::Sequential());
  int replays = 0;
};

TEST(AnyModel, TheChainAloneIsPlannedWhileThatIsEnough) {
  const FreshPool pool(host);
  TwoChains model;
  const std::size_t for_the_chain = Planner(model, model.step(), {.chain = "first"}).min_budget();
  const Plan plan = plan_memory(model, model.step(), for_the_chain);
  EXPECT_TRUE(plan.chain == "first" && plan.regions.empty());
  EXPECT_EQ(model.replays, 0);

  const Plan further = plan_memory(model, model.step(), for_the_chain - 1);
  apply_plan(model, further);
  model.replays = 0;
  model.step()();
  EXPECT_GT(model.replays, 0) << further;
  EXPECT_EQ(Planner(model, model.step()).as_is().regions, further.regions);
}

TEST(AnyModel, APinnedRegionNeverRunsTwice) {
  const FreshPool pool(host);
  TwoChains model;
  const std::vector<RegionChoice> pinned{{"model.second"}, {"model.first.1", {.checkpoint = true}}};
  const Plan plan = least_plan({model, model.step(), {.pinned = pinned}});
  EXPECT_EQ(model.replays, 0);
  EXPECT_THAT(plan.regions, ::testing::IsSupersetOf(pinned));
  EXPECT_GT(plan.peak_reserved_bytes, Planner(model, model.step()).min_budget());
  EXPECT_ERROR(Planner(model, model.step(), {.pinned = {{"second"}}}),
               "no region 'second' to pin; it has model, model.first");
}

TEST(AnyModel, ARegionWhoseReplayFailsIsKept) {
  const FreshPlan fresh(host);
  const Tensor x = full({65536}, 0.1, {.requires_grad = true});
  int calls = 0;
  const auto steady = [](const Tensor& y) { return tanh(tanh(tanh(tanh(y)))); };
  const auto drifting = [&](const Tensor& y) { return steady(y * ++calls); };
  const Step step = [&] {
    sum(region("last", steady, region("drifting", drifting, region("steady", steady, x)))).backward();
    x.set_grad({});
  };
  const Plan plan = least_plan(Planner(step));
  EXPECT_THAT(describe_schedule(plan), ::testing::Contains("steady: recompute it all"));
  apply_plan(plan);
  calls = 0;
  step();
  EXPECT_EQ(calls, 1);
}

struct Averaging : nn::Module {
  explicit Averaging(bool assigns_last) : last(assigns_last) {}

  Tensor forward(const Tensor& x) override {
    if (!last) average = average * 0.5 + 1;
    latest = x.detach();  // A replay gives this the value that it had.
    Tensor y = tanh(tanh(tanh(tanh(x))));
    if (last) average = average * 0.5 + 1;
    return y;
  }

  bool last;
  Tensor average = zeros({});
  Tensor latest;
};

TEST(AnyModel, AModuleThatAssignsAnAverageIsNeverReplayedPastThat) {
  for (const bool assigns_last : {false, true}) {
    const FreshPool pool(host);
    const auto averaging = std::make_shared<Averaging>(assigns_last);
    nn::Sequential model{averaging};
    for (int i = 0; i < 4; ++i) model.push_back([](const Tensor& x) { return tanh(tanh(tanh(x))); });
    const Step step = [&] { sum(model(ones({16384}, {.requires_grad = true}))).backward(); };
    Planner planner(model, step);
    const Plan plan = planner.plan(planner.min_budget());
    EXPECT_GT(plan.extra_cost, 0);
    EXPECT_EQ(planner.describe_peak(plan).find("model.0 is kept, since its replay fails: it assigns") !=
                  std::string::npos,
              !assigns_last);
    apply_plan(model, plan);
    for (int i = 0; i < 3; ++i) step();
    EXPECT_EQ(averaging->average.item<float>(), 1.75) << plan;
  }
}

TEST(AnyModel, EachKindOfPassInAStepIsPlanned) {
  const FreshPlan fresh(host);
  const Tensor x = full({16384}, 0.1, {.requires_grad = true});
  const auto advance = [](std::int64_t, const Tensor& y) { return tanh(y); };
  const Step step = [&] {
    for (const char* name : {"critic", "critic", "actor"}) sum(scan(name, 40, x, advance)).backward();
    x.set_grad({});
  };
  apply_plan(plan_memory(step, memory_stats(host).reserved_bytes + 12 * x.nbytes()));
  EXPECT_NO_THROW(step());
}

TEST(AnyModel, ARefusalNamesWhatHoldsTheMemory) {
  const FreshPlan fresh(host);
  const DryRun dry;
  const Tensor weight = zeros({4096, 16}, {.requires_grad = true});
  const auto refusal_with = [&](std::int64_t chunk_rows, std::int64_t unplanned) {
    const Step step = [&] {
      const Tensor kept = exp(zeros({unplanned}, {.requires_grad = true}));
      const auto head = [&](const Tensor& x) {
        return linear_cross_entropy(x, weight, zeros({4096}, {DType::i64}), {.chunk_rows = chunk_rows});
      };
      (region("head", head, zeros({4096, 16})) + sum(kept)).backward();
      weight.set_grad({});
    };
    return error_of([&] { plan_memory(step, MiB); });
  };
  EXPECT_THAT(refusal_with(4096, 1),
              HasSubstr("Lowering linear_cross_entropy's chunk_rows would free up to 6"));
  EXPECT_THAT(refusal_with(2, 16 * MiB),
              ::testing::AllOf(HasSubstr("MiB outside any region"), ::testing::Not(HasSubstr("chunk_rows"))));
}

}  // namespace
}  // namespace halftape
