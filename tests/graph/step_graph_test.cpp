#include <halftape/step_graph.h>
#include <halftape/train/gpt.h>
#include <halftape/train/trainer.h>

#include <thread>

#include "support/resources.h"
#include "support/tensors.h"

// The oracle is always the same calls with no graph.

namespace halftape {
namespace {

class Graphs : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (!IsSkipped()) memory_.emplace(device(), true);  // With no cache there is nothing to capture into.
  }

  /// The CPU has none.
  static std::int64_t on_gpu(std::int64_t count) { return device().is_cuda() ? count : 0; }

  std::optional<ScriptedMemory> memory_;
};
INSTANTIATE_TEST_SUITE_P(, Graphs, ::testing::Values(Device::cpu(), Device::cuda()), device_name);

/// A small model with dropout, a warm-up, Adam and a loss scale that starts too high.
struct GraphedModel {
  GraphedModel(Device device, bool graphed)
      : model((manual_seed(5),
               nn::TransformerEncoderLayer(32, 1, {.dim_feedforward = 16, .norm_first = true}))),
        optimizer(model.to(device).parameters(), {.lr = 0.01, .schedule = optim::warmup_cosine(4, 20)}),
        x(zeros({2, 5, 32}, {.device = device})),
        graph([this] { queue(); }, device),
        use_graph(graphed) {}

  void queue() {
    {
      const Autocast autocast(DType::f16);
      loss = mean(pow(model(x), 2));
    }
    scaler.scale(loss).backward();
    scaler.step(optimizer);
    scaler.update();
    optimizer.zero_grad();
  }

  float step() {
    x.copy_(randn(x.shape()));
    use_graph ? graph() : queue();
    return loss.item<float>();
  }

  nn::TransformerEncoderLayer model;
  optim::AdamW optimizer;
  LossScaler scaler{{.init_scale = 0x1p23, .growth_interval = 3}};
  Tensor x;
  Tensor loss;
  StepGraph graph;
  bool use_graph;
};

/// Takes the steps with a graph and without, and compares them. `between` is called before each.
StepGraphStats compare_steps(Device device, int steps,
                             const std::function<void(GraphedModel&, int)>& between) {
  std::array<Floats, 2> losses;
  std::array<StateDict, 2> weights;
  std::array<RandomState, 2> random;
  StepGraphStats stats;
  for (const bool graphed : {false, true}) {
    GraphedModel run(device, graphed);
    for (int step = 0; step < steps; ++step) {
      between(run, step);
      losses.at(graphed ? 1 : 0).push_back(run.step());
    }
    EXPECT_GT(run.optimizer.step_count(), 0);
    EXPECT_LT(run.optimizer.step_count(), steps) << "no step overflowed";
    weights.at(graphed ? 1 : 0) = snapshot_of(run.model.state_dict());
    random.at(graphed ? 1 : 0) = random_state();
    stats = run.graph.stats();
  }
  EXPECT_EQ(losses[1], losses[0]);
  EXPECT_TRUE(same_state(weights[1], weights[0]));
  EXPECT_EQ(random[1], random[0]);
  return stats;
}

TEST_P(Graphs, ReplaysEqualEagerSteps) {
  const StepGraphStats stats = compare_steps(device(), 9, [](GraphedModel& run, int step) {
    if (step == 6) manual_seed(77);
    if (step == 7) run.optimizer.set_lr(0.5);
  });
  EXPECT_EQ(stats.captures, on_gpu(1));
  EXPECT_EQ(stats.replays, on_gpu(7));
}

TEST_P(Graphs, HoldRecomputationAndOffload) {
  for (const nn::SaveOption& option :
       {nn::SaveOption{.checkpoint = true}, {.policy = {true, true, true, true}, .parts = {"mlp"}}}) {
    const StepGraphStats stats = compare_steps(device(), 6, [&](GraphedModel& run, int step) {
      if (step == 0) run.model.set_save_option(option);
    });
    EXPECT_EQ(stats.replays, on_gpu(4)) << stats.obstacle;
  }
}

TEST_P(Graphs, NoticeWhatChangesTheStep) {
  const std::vector<std::function<void(GraphedModel&)>> changes{
      [](GraphedModel& run) { run.model.eval(); },
      [](GraphedModel& run) { run.model.parameters()[0].set_requires_grad(false); },
      [](GraphedModel& run) { run.model.parameters()[0].set_grad(ones_like(run.model.parameters()[0])); },
      [](GraphedModel& run) {
        run.x = zeros({1, 3, 32}, on());
      },
      [](GraphedModel& run) { run.loss = {}; },
      [](GraphedModel& run) { run.scaler.load_state_dict(LossScaler({.init_scale = 4}).state_dict()); }};
  for (const auto& change : changes) {
    const StepGraphStats stats = compare_steps(device(), 7, [&](GraphedModel& run, int step) {
      if (step == 3) change(run);
    });
    EXPECT_EQ(stats.captures, on_gpu(2)) << &change - changes.data() << ": " << stats.obstacle;
  }
}

TEST_P(Graphs, NeverStandForAStepThatMovesHandles) {
  const Tensor w = parameter({4});
  Tensor total = zeros({1}, on());
  Tensors held;
  StepGraph backward([&] { sum(w * w).backward(); }, device());
  StepGraph accumulate([&] { total = total + 1; }, device());
  for (int i = 0; i < 6; ++i) {
    backward();
    accumulate();
    held.insert(held.end(), {w.grad(), total});
    w.detach().sub_(w.grad() / 4);
    w.set_grad({});
  }
  EXPECT_THAT(values_of(w), ElementsAre(4.0 / 64));
  EXPECT_THAT(values_of(total), ElementsAre(6));
}

TEST_P(Graphs, NoticeAnInputThatComesToNeedAGradient) {
  const Tensor w = parameter({4});
  const Tensor x = data({1});
  StepGraph graph([&] { sum(w * x).backward(); }, device());
  for (int i = 0; i < 7; ++i) {
    if (i == 5) x.set_requires_grad();
    graph();
  }
  EXPECT_EQ(graph.stats().replays, on_gpu(1));
  EXPECT_THAT(values_of(w.grad()), ElementsAre(7));
  EXPECT_THAT(values_of(x.grad()), ElementsAre(8));
}

TEST_P(Graphs, LendTheirMemoryBetweenLaunchesAndOverwriteNothing) {
  const Tensor total = zeros({1000}, on());
  StepGraph graph([&] { total.add_(ones_like(total) * 2); }, device());
  for (int i = 0; i < 3; ++i) graph();
  EXPECT_THAT(values_of(full({1000}, 5.0, on())), Each(5));
  empty_cache(device());
  graph();
  EXPECT_EQ(graph.stats().replays, on_gpu(2));

  Tensors kept;
  for (int i = 0; i < 5; ++i) {
    kept.push_back(full({1000}, 7.0, on()));
    graph();
  }
  EXPECT_THAT(values_of(cat(kept)), Each(7));
  EXPECT_THAT(values_of(total), Each(18));
  EXPECT_EQ(graph.stats().replays, on_gpu(5));
}

TEST_P(Graphs, GiveWayWhenMemoryRunsOutAndCountTheirPeak) {
  const Tensor total = zeros({}, on());
  StepGraph graph([&] { total.add_(sum(slice(empty({1 << 20}, on()), 0, 0, 3).fill_(1))); }, device());
  for (int i = 0; i < 2; ++i) graph();
  const MemoryMonitor monitor("replay", MemoryManager({.device = device()}));
  graph();
  EXPECT_GE(monitor.report().peak_bytes, 4 * MiB);

  set_memory_limit(device(), memory_stats(device()).reserved_bytes + 3 * MiB);
  EXPECT_EQ(empty({6 << 20}, on(DType::u8)).nbytes(), 6 * MiB);
  graph();
  EXPECT_EQ(graph.stats().replays, on_gpu(1));
  EXPECT_EQ(total.item<float>(), 12);
}

TEST_P(Graphs, AStepThatCannotBeCapturedJustRuns) {
  const Tensor count = zeros({}, on());
  const Stream other = Stream::create(device());
  const std::vector<std::pair<std::function<void()>, std::string>> cases{
      {[&] { count.add_(count.item<float>() * 0); }, "copies to or from the host"},
      {[&] { count.add_(zeros({}).to(device())); }, "computes on the CPU"},
      {[&] { synchronize(device()); }, "waits for the device"},
      {[&] { current_stream(device()).wait(other); }, "uses another stream"}};
  for (const auto& entry : cases) {
    StepGraph graph([&] { count.add_(1), entry.first(), count.add_(1); }, device());
    count.zero_();
    for (int i = 0; i < 5; ++i) graph();
    EXPECT_EQ(count.item<float>(), 10);
    EXPECT_EQ(graph.stats().runs, 5);
    EXPECT_THAT(graph.stats().obstacle, HasSubstr(device().is_cuda() ? entry.second : ""));
  }
}

TEST_P(Graphs, AnErrorInTheCaptureLeavesWhatAnEagerStepWould) {
  const StreamGuard own(Stream::create(device()));
  const Tensor count = zeros({}, on());
  bool fails = false;
  StepGraph graph([&] { count.add_(1), count.add_(fails ? ones({2}, on()) : ones({}, on())); }, device());
  graph();
  fails = true;
  EXPECT_THROW(graph(), Error);
  fails = false;
  for (int i = 0; i < 2; ++i) graph();
  EXPECT_EQ(count.item<float>(), 7);
  EXPECT_EQ(graph.stats().replays, on_gpu(1));
}

TEST_P(Graphs, SeeWeightsThatChangeOutsideAndTellTheTape) {
  const Autocast around(DType::f16);
  const Tensor weight = ones({1, 1}, trainable());
  const Tensor out = zeros({1, 1}, on());
  StepGraph graph(no_grad([&] { out.copy_(linear(ones_like(out), weight)); }), device());
  for (int i = 0; i < 2; ++i) graph();
  Tensor product;
  {
    const Stream aside = Stream::create(device());  // Its tensors are not in the graph's memory.
    aside.wait(current_stream(device()));
    product = on_stream(aside, [&] { return out * weight; })();
    aside.synchronize();
  }
  weight.detach().fill_(3);
  graph();
  EXPECT_EQ(out.item<float>(), 3);
  EXPECT_EQ(graph.stats().replays, on_gpu(1));
  EXPECT_ERROR(product.backward(), "written in place");
}

TEST_P(Graphs, AnotherThreadStaysOutOfACapture) {
  const Tensor total = zeros({1000}, on());
  Tensor theirs;
  int calls = 0;
  StepGraph graph(
      [&] {
        total.add_(ones_like(total));
        if (++calls == 2) std::thread([&] { theirs = full({1000}, 7.0, on()); }).join();
      },
      device());
  for (int i = 0; i < 4; ++i) graph();
  EXPECT_THAT(values_of(theirs), Each(7));
  EXPECT_THAT(values_of(total), Each(4));
}

TEST_P(Graphs, TheTrainerFollowsBatchesOfAnyShape) {
  std::array<Floats, 2> losses;
  for (const bool graphed : {false, true}) {
    manual_seed(1);
    train::Gpt model({.layers = 1, .width = 8, .heads = 2, .max_length = 4, .vocab = 11, .dropout = 0.2});
    optim::AdamW optimizer(model.to(device()).parameters(), {.lr = 0.1});
    train::Trainer trainer(
        [&](const train::Batch& b) { return model.loss(b.inputs, b.targets, Reduction::sum); }, optimizer,
        {.cuda_graph = graphed});
    for (int step = 0; step < 8; ++step) {
      const auto tokens = [&] { return (rand({2, step < 4 ? 4 : 3}) * 11).to(DType::i64).to(device()); };
      const std::vector<train::Batch> batches{{tokens(), tokens()}, {tokens(), tokens()}};
      losses.at(graphed ? 1 : 0).push_back(trainer.step(batches).loss);
    }
    EXPECT_EQ(trainer.graph_stats().replays, graphed ? on_gpu(4) : 0) << trainer.graph_stats().obstacle;
  }
  EXPECT_EQ(losses[1], losses[0]);
}

TEST_P(Graphs, AChangeToAModuleRetiresOnlyTheGraphsThatUseIt) {
  const StepGraphStats stats = compare_steps(device(), 6, [](GraphedModel&, int) {
    const RandomState random = random_state();
    nn::Sequential other{nn::Linear(2, 2), nn::Dropout(0.5)};
    other.eval().to(DType::bf16).set_checkpointed(true);
    other.set_checkpoint_runs({{0, 2}});
    other.parameters()[0].register_hook([](const Tensor& grad) { return grad; });
    set_random_state(random);
  });
  EXPECT_EQ(stats.captures, on_gpu(1));
  EXPECT_EQ(stats.replays, on_gpu(4));
}

TEST_P(Graphs, ATensorThatMovesRetiresThemWhileItsOldValuesLive) {
  nn::Linear layer(1, 1);
  const Tensor weight = layer.to(device()).parameters()[0];
  Tensor doubled;
  StepGraph graph([&] { doubled = no_grad([&] { return weight * 2; })(); }, device());
  for (int i = 0; i < 3; ++i) graph();
  const Tensor old_values = weight.detach();
  layer.to(DType::f16);
  weight.detach().fill_(4);
  graph();
  EXPECT_EQ(doubled.item<float>(), 8);
}

TEST_P(Graphs, HoldArangeAndTheGradientOfMax) {
  const Tensor x = parameter({9, 0, 0, 0, 0});
  Tensor gradient;
  StepGraph graph([&] { gradient = grad({max(x + arange(5, on()), 0).values}, {x})[0]; }, device());
  for (int i = 0; i < 3; ++i) graph();
  x.detach().zero_();
  graph();
  EXPECT_THAT(values_of(gradient), ElementsAre(0, 0, 0, 0, 1));
  EXPECT_EQ(graph.stats().replays, on_gpu(2)) << graph.stats().obstacle;
  EXPECT_EQ(sum(arange(2051, on(DType::i32))).item<int>(), 2051 * 1025);
}

TEST_P(Graphs, ReadNewPositionsAtEachLaunch) {
  const Tensor x = randn({1, 6, 2, 32}, trainable(DType::bf16));
  const Tensor frequencies = rand({16}, on());
  const Tensor positions = zeros({1, 6}, on(DType::i32));
  const auto gradient = [&] {
    const Tensor heads = transpose(rotary_embedding(x, positions, frequencies), 1, 2);
    const AttentionOptions options{.is_causal = true, .document_positions = positions};
    return grad({sum(scaled_dot_product_attention(heads, heads, heads, options))}, {x});
  };
  Tensors result;
  StepGraph graph([&] { result = gradient(); }, device());
  for (const std::int64_t boundary : {1, 2, 3, 4}) {
    positions.copy_(cat({arange(boundary), arange(6 - boundary)}));
    graph();
    EXPECT_TRUE(same_bits(result, gradient()));
  }
  EXPECT_EQ(graph.stats().replays, on_gpu(2));
}

}  // namespace
}  // namespace halftape
