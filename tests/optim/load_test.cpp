#include "support/resources.h"
#include "support/tensors.h"

// State that was made under other settings.

namespace halftape {
namespace {

HT_DEVICE_SUITE(StateLoads);

/// A body that may be frozen, and a head.
struct TwoWeights {
  TwoWeights(Device device, bool frozen)
      : body(ones({2}, {.device = device, .requires_grad = !frozen})),
        head(ones({2}, {.device = device, .requires_grad = true})),
        optimizer(Tensors{body, head}, {.lr = 0.1}) {}

  void step(bool frozen) {
    sum(body.set_requires_grad(!frozen) * head * head).backward();
    optimizer.step();
    optimizer.zero_grad();
  }

  Tensor body;
  Tensor head;
  optim::AdamW optimizer;
};

TEST_P(StateLoads, AnOptimiserCarriesOnWhateverWasOrIsFrozen) {
  for (const int frozen : {0, 1, 2, 3, 4, 5, 6, 7}) {
    TwoWeights first(device(), (frozen & 1) != 0);
    first.step((frozen & 1) != 0);
    first.step((frozen & 2) != 0);
    TwoWeights second(device(), (frozen & 4) != 0);
    second.step((frozen & 4) != 0);  // The load must also undo this.
    second.body.detach().copy_(first.body.detach());
    second.head.detach().copy_(first.head.detach());
    second.optimizer.load_state_dict(first.optimizer.state_dict());
    for (TwoWeights* run : {&first, &second}) run->step(false);
    EXPECT_TRUE(same_bits({second.body, second.head}, {first.body, first.head})) << frozen;
    EXPECT_EQ(second.optimizer.step_count(), 3);
  }
}

TEST_P(StateLoads, AStateOfOtherParametersOrWithPartsMissingIsRefused) {
  TwoWeights saved(device(), false);
  saved.step(false);
  optim::AdamW longer(Tensors{parameter({1, 1}), parameter({1, 1}), parameter({1, 1})});
  EXPECT_ERROR(longer.load_state_dict(saved.optimizer.state_dict()),
               "is for 2 parameters, and this AdamW has 3");

  TwoWeights fresh(device(), true);
  const StateDict before = snapshot_of(fresh.optimizer.state_dict());
  StateDict state = saved.optimizer.state_dict();
  state["steps"] = full({}, -1);
  EXPECT_ERROR(fresh.optimizer.load_state_dict(state), "'steps' is negative");
  state.erase("parameter.0.second_moment");
  EXPECT_ERROR(fresh.optimizer.load_state_dict(state), "missing keys: parameter.0.second_moment");
  EXPECT_TRUE(same_state(fresh.optimizer.state_dict(), before));
}

TEST(StateLoad, AStepPastTheEndOfTheScheduleWarns) {
  TwoWeights saved({}, false);
  for (int i = 0; i < 3; ++i) saved.step(false);
  optim::AdamW shorter(Tensors{saved.body, saved.head}, {.schedule = optim::warmup_cosine(0, 2, 0)});
  const CapturedLog log;
  shorter.load_state_dict(saved.optimizer.state_dict());
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("the learning rate is 0 from here on")));
}

TEST(StateLoad, TheScaleOfAScalerThatWasOffIsNotTaken) {
  const LossScaler off({.enabled = false});
  const LossScaler fixed({.init_scale = 1, .growth_interval = INT64_MAX, .min_scale = 1});
  for (const LossScaler& source : {off, fixed}) {
    LossScaler scaler;
    const CapturedLog log;
    scaler.load_state_dict(source.state_dict());
    EXPECT_EQ(scaler.get_scale(), 65536);
    EXPECT_EQ(scaler.options().growth_interval, 2000);
    EXPECT_THAT(log.lines, ElementsAre(HasSubstr("a scaler that was off")));
  }
  StateDict unmarked = off.state_dict();
  unmarked.erase("disabled");
  const CapturedLog log;
  LossScaler().load_state_dict(unmarked);
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("the loaded scale is 1")));
}

TEST(StateLoad, OneThatIsNotStrictWarnsIfNothingMatches) {
  nn::Linear model(2, 2);
  const CapturedLog log;
  model.load_state_dict(StateDict{{"bias", ones({2})}}, {.strict = false});
  EXPECT_TRUE(log.lines.empty());
  model.load_state_dict(StateDict{{"module.bias", ones({2})}}, {.strict = false});
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("nothing was loaded")));
}

}  // namespace
}  // namespace halftape
