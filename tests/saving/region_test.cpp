#include <thread>

#include "support/tensors.h"

// The oracle for every choice is the same code with no plan.

namespace halftape {
namespace {

class Regions : public OnDevice {
 protected:
  void TearDown() override {
    apply_schedule({});
    OnDevice::TearDown();
  }

  static void choose(std::vector<RegionChoice> rows) { apply_schedule({.regions = std::move(rows)}); }
  static RegionChoice recomputed(std::string path) { return {std::move(path), {.checkpoint = true}}; }
};
INSTANTIATE_TEST_SUITE_P(, Regions, ::testing::Values(Device::cpu(), Device::cuda()), device_name);

/// Counts its replays.
struct Replayed {
  Tensor operator()(const Tensor& x) const {
    *count += is_recomputing() ? 1 : 0;
    return tanh(exp(x));
  }

  std::shared_ptr<int> count = std::make_shared<int>();
};

TEST_P(Regions, WithNoPlanARegionIsAPlainCall) {
  const Tensor x = parameter({1, 2});
  const auto [sum_of, scaled] = region(
      "both", [](const Tensors& all, double factor) { return std::pair(all[0] + all[1], all[0] * factor); },
      Tensors{x, x * x}, 3.0);
  EXPECT_THAT(values_of(sum_of), ElementsAre(2, 6));
  EXPECT_TRUE(Tape(scaled).segments().empty());
  sum(sum_of + scaled).backward();
  EXPECT_THAT(values_of(x.grad()), ElementsAre(6, 8));
}

TEST_P(Regions, EachCallHasAChoiceOfItsOwn) {
  const std::array<Replayed, 4> calls;
  const auto step = [&] {
    const Tensor x = region("a", calls[1], region("a", calls[0], parameter({1})));
    return region(
        "b", [&](const Tensor& y) { return region("a", calls[3], region("a", calls[2], y)); }, x);
  };
  choose({recomputed("a#2"), recomputed("b.a")});
  step().backward();
  step();  // A forward that is dropped, or that has no gradients, shifts no later name.
  no_grad(step)();
  step().backward();
  EXPECT_THAT((std::array{*calls[0].count, *calls[1].count, *calls[2].count, *calls[3].count}),
              ElementsAre(0, 2, 2, 0));
  EXPECT_ERROR(choose({recomputed("a"), recomputed("a")}), "two choices for 'a'");
}

TEST_P(Regions, AReplayKeepsTheChoicesOfItsForward) {
  const Replayed inner;
  choose({recomputed("outer"), recomputed("outer.inner")});
  const Tensor y = region(
      "outer", [&](const Tensor& x) { return region("inner", inner, exp(x)); }, parameter({-1}));
  choose({});
  y.backward();
  EXPECT_EQ(*inner.count, 1);
}

using State = std::tuple<Tensor, Tensors>;

/// Every result and gradient of a scan with a nested state, dropout and two outputs.
Tensors results_of_scan(const Tensor& weight, std::int64_t count) {
  manual_seed(3);
  weight.set_grad({});
  const auto cell = [&](std::int64_t i, const State& state) {
    const auto& [h, others] = state;
    const Tensor next = tanh(dropout(h * weight, 0.25) + others[0]) + i;
    return std::pair(State(next, {sigmoid(h)}), std::pair(next * next, sum(others[0])));
  };
  const auto [last, outputs] = scan_outputs("time", count, State(exp(weight), {ones_like(weight)}), cell);
  const Tensor end =
      scan("time", count, std::get<0>(last), [&](std::int64_t, const Tensor& x) { return tanh(x * weight); });
  (sum(end) + mean(outputs.first) + sum(outputs.second)).backward();
  return {end, outputs.first, outputs.second, weight.grad()};
}

TEST_P(Regions, RunsOfAScanChangeNoBitAndHoldForFewerSteps) {
  const Tensor weight = parameter({0.5, -1, 2});
  for (const std::int64_t count : {9, 5, 1}) {
    choose({});
    const Tensors expected = results_of_scan(weight, count);
    EXPECT_EQ(expected[1].shape(), (Shape{count, 3}));
    choose({{"time", {}, {{2, 4}, {0, 7}, {0, 4}, {7, 9}}},
            recomputed("time.3"),
            {"time#2", {.checkpoint = true}, {{1, 6}}}});
    EXPECT_TRUE(same_bits(results_of_scan(weight, count), expected)) << count;
  }
}

TEST_P(Regions, AScanIsItsLoop) {
  const Tensor x = parameter({2});
  const auto [power, powers] =
      scan_outputs("power", 3, x, [&](std::int64_t, const Tensor& p) { return std::pair(p * x, p); });
  EXPECT_THAT(values_of(powers), ElementsAre(2, 4, 8));
  (power + sum(powers)).backward();
  EXPECT_THAT(values_of(x.grad()), ElementsAre(32 + 1 + 4 + 12));

  int steps_run = 0;
  const auto square = [&](std::int64_t, const Tensor& p) { return (++steps_run, p * p); };
  EXPECT_TRUE(scan("square", 0, x, square).is_same(x));
  choose({{"square", {}, {{0, 3}, {0, 2}}}});
  scan("square", 4, x, square).backward();
  EXPECT_EQ(steps_run, 4 + 3 + 2);

  EXPECT_ERROR(scan("square", -1, x, square), "scan 'square': expected a count of 0 or more");
  const auto growing = [](std::int64_t, const Tensor& p) { return std::pair(cat({p, p}), p); };
  EXPECT_ERROR(scan_outputs("grow", 0, x, growing), "a count of 1 or more");
  EXPECT_ERROR(scan_outputs("grow", 2, x, growing), "step 1 gave shape [2], but step 0 gave [1]");
  EXPECT_ERROR(choose({{"square", {}, {{0, 2}, {1, 3}}}}), "crosses another");
}

struct Gate : nn::ModuleOf<std::pair<Tensor, Tensor>(const Tensor&, const Tensor&, double)> {
  std::pair<Tensor, Tensor> forward(const Tensor& a, const Tensor& b, double factor) override {
    return {replayed((*mix)(a)) * factor, a * b};
  }

  std::shared_ptr<nn::Linear> mix = register_module("mix", nn::Linear(2, 2));
  Replayed replayed;
};

struct GatedTwice : nn::Module {
  Tensor loss(const Tensor& x) const {
    const auto [a, b] = (*gate)(x, x, 2);
    return sum((*gate)(a, b, 3).first);
  }

  std::shared_ptr<Gate> gate = register_module("gate", Gate());
};

TEST_P(Regions, AModulesCallIsNamedByItsPathAndThePlanStaysWithItsModel) {
  GatedTwice planned;
  GatedTwice other;
  other.load_state_dict(planned.state_dict());
  apply_schedule(planned.to(device()), {.regions = {recomputed("model.gate#2")}});
  const Tensor x = data({1, -1});
  std::thread([&] { planned.loss(x).backward(); }).join();
  other.to(device());
  other.loss(x).backward();
  EXPECT_EQ(*planned.gate->replayed.count, 1);
  EXPECT_EQ(*other.gate->replayed.count, 0);
  EXPECT_TRUE(same_bits(gradients_of(planned.parameters()), gradients_of(other.parameters())));

  other.gate->set_checkpointed(true);
  other.loss(x).backward();
  EXPECT_EQ(*other.gate->replayed.count, 2);
}

TEST_P(Regions, AReplayHasItsForwardsTf32Switch) {
  std::vector<bool> seen;
  const auto note = [&](const Tensor& x) {
    seen.push_back(allow_tf32());
    set_allow_tf32(false);
    seen.push_back(allow_tf32());
    return exp(x);
  };
  for (const bool at_forward : {true, false}) {
    set_allow_tf32(at_forward);
    const Tensor y = checkpoint(note, parameter({1}));
    set_allow_tf32(!at_forward);
    y.backward();
    EXPECT_THAT(std::exchange(seen, {}), ElementsAre(at_forward, false, at_forward, false));
    EXPECT_EQ(allow_tf32(), !at_forward);
  }
  set_allow_tf32(false);
}

}  // namespace
}  // namespace halftape
