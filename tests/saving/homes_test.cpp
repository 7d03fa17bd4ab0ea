#include <halftape/io/plan_file.h>
#include <halftape/train/llama.h>
#include <halftape/train/trainer.h>

#include "support/chain.h"
#include "support/language_models.h"
#include "support/staging.h"

namespace halftape {
namespace {

HT_DEVICE_SUITE(TrainingFromFiles);
HT_CUDA_SUITE(TrainingFromHost);

/// A tied model with dropout, a loss scale, clipping and two micro-batches.
struct HomesRig {
  explicit HomesRig(Device device, bool graph = false)
      : model((manual_seed(1), train::GptConfig{1, 16, 2, 4, 23, 0.1})),
        optimizer(model.to(device).parameters(), {.lr = 0.01, .max_grad_norm = 0.5}),
        trainer([this](const train::Batch& rows) { return model.loss(rows, Reduction::sum); }, optimizer,
                {.precision = DType::f16, .scaler = {.init_scale = 64}, .cuda_graph = graph}),
        tokens(reshape(arange(8, {.device = device}), {2, 4})) {}

  float step() { return trainer.step({{tokens, tokens + 1}, {tokens + 2, tokens}}).loss; }

  Floats steps(int count) {
    manual_seed(2);
    Floats losses;
    while (std::ssize(losses) < count) losses.push_back(step());
    return losses;
  }

  train::Gpt model;
  optim::AdamW optimizer;
  train::Trainer trainer;
  Tensor tokens;
};

constexpr Homes all_on_the_host{.state = 1, .gradients = 1, .weights = 1};

TEST_P(TrainingFromHost, KeepsEveryBitAndOneGraph) {
  HomesRig plain(device());
  const Floats expected = plain.steps(4);
  for (const Homes& homes : {all_on_the_host, Homes{0, 1, 1, 1, Home::host, 40 * KiB},
                             Homes{0, 0.5, 0.3, 0.6, Home::host, 9 * KiB}}) {
    const Staging staging(device(), 0);
    HomesRig rig(device(), true);
    const std::size_t before = live_bytes();
    apply_homes(rig.model, homes);
    EXPECT_LT(live_bytes() - homes.staging_bytes, before - 10 * KiB);
    EXPECT_EQ(rig.steps(4), expected);
    EXPECT_TRUE(same_state(rig.model.state_dict(), plain.model.state_dict()));
    EXPECT_TRUE(same_state(rig.optimizer.state_dict(), plain.optimizer.state_dict()));
    EXPECT_EQ(rig.trainer.graph_stats().replays, 2) << rig.trainer.graph_stats().obstacle;
    EXPECT_EQ(home_of(rig.model.head_weight()), Home::host);
  }
}

TEST_P(TrainingFromHost, IsPlannedToTheByteAndWithinBothBudgets) {
  const Floats expected = HomesRig(device()).steps(3);
  const Staging staging(device(), 0);
  HomesRig rig(device());
  const FreshPool pool(device());
  const Step step = [&] { rig.step(); };
  const std::size_t live = live_bytes();
  Planner planner(rig.model, step, {.homes = true});
  const Plan plan = planner.plan(planner.min_budget());
  EXPECT_TRUE(plan.homes.any());
  EXPECT_LT(plan.peak_bytes, Planner(rig.model, step).plan(GiB).peak_bytes);
  EXPECT_EQ(live_bytes(), live);
  EXPECT_EQ(home_of(rig.model.head_weight()), Home::device);
  EXPECT_FALSE(planner.plan(GiB).homes.any());
  EXPECT_EQ(Planner(rig.model, step, {.homes = true, .host_budget = 0}).min_budget(),
            Planner(rig.model, step, {.offload = false}).min_budget());

  const ScratchFolder folder;
  io::save_plan(folder / "plan.json", plan);
  EXPECT_EQ(io::load_plan(folder / "plan.json"), plan);
  apply_plan(rig.model, plan);
  reset_peak_memory(device());
  EXPECT_EQ(rig.steps(3), expected);
  EXPECT_EQ(memory_stats(device()).peak_bytes, plan.peak_bytes);
  EXPECT_EQ(memory_stats(device()).peak_reserved_bytes, plan.peak_reserved_bytes);
}

TEST_P(TrainingFromHost, LeavesNoHalfStepWhenMemoryRunsOut) {
  const ScriptedMemory memory(device(), false);
  const auto make = [] {
    manual_seed(0);
    auto layers = std::make_shared<nn::Sequential>(nn::Linear(16, 16), nn::Linear(16, 32));
    layers->to(device());
    return layers;
  };
  const auto model = make();
  const auto undisturbed = make();
  apply_homes(*model, all_on_the_host);
  optim::AdamW optimizer(model->parameters());
  optim::AdamW other(undisturbed->parameters());
  const Tensor x = ones({1, 16}, on());
  sum((*undisturbed)(x)).backward();
  other.step();
  int failures = 0;
  for (bool failed = true; failed; failures += failed ? 1 : 0) {
    optimizer.zero_grad();
    memory->fail_from = memory->allocations + failures;
    failed = error_of([&] { sum((*model)(x)).backward(), optimizer.step(); }).starts_with("out of memory");
    memory->fail_from = SIZE_MAX;
  }
  EXPECT_GT(failures, 10);
  EXPECT_TRUE(same_state(model->state_dict(), undisturbed->state_dict()));
  EXPECT_TRUE(same_state(optimizer.state_dict(), other.state_dict()));
}

TEST_P(TrainingFromFiles, ReadsFrozenWeightsWhereTheyLie) {
  const ScratchFolder scratch;
  const std::string folder = scratch / "model";
  train::save_model(train::Llama({"llama", 1, 32, 24, 2, 1, 16, 23}, {.dtype = DType::bf16}), folder);
  const train::Batch batch = train::reference_batch(train::expected_of("llama"), 0, device());
  const auto gradients_in = [&](train::LanguageModel& model) {
    model.zero_grad();
    model.loss(batch).backward();
    Tensors trained = model.parameters();
    std::erase_if(trained, [](const Tensor& parameter) { return !parameter.requires_grad(); });
    return gradients_of(trained);
  };
  const auto model = train::load_model(folder, {device(), true});
  train::add_lora(*model, {.rank = 1});
  const Tensors expected = gradients_in(*model);

  apply_homes(*model, {.frozen = 1, .frozen_home = Home::file});
  EXPECT_TRUE(same_bits(gradients_in(*model), expected));
  train::load_weights(*model, folder);
  EXPECT_TRUE(same_bits(gradients_in(*model), expected));
  std::filesystem::resize_file(folder + "/model.safetensors", 100);
  EXPECT_ERROR(model->loss(batch), "model.safetensors\" has changed");
}

TEST_P(TrainingFromFiles, NeverWritesToTheUsersFile) {
  const ScratchFolder folder;
  nn::Linear layer(wave({40, 8}, 0).to(DType::f32).to(device()).set_requires_grad(false));
  io::save_safetensors(folder / "a", layer.state_dict());
  const std::string stored = folder.read("a");
  const Tensor expected = cat({slice(layer.weight(), 0, 0, 3) * 2, slice(layer.weight(), 0, 3, 40)});
  const Tensor view = slice(layer.weight(), 0, 0, 3);
  set_home(layer.weight(), Home::file);
  layer.load_state_dict(io::open_safetensors(folder / "a"));
  view.mul_(2);
  EXPECT_TRUE(same_bits({layer.weight()}, {expected}));
  EXPECT_EQ(folder.read("a"), stored);

  io::save_safetensors(folder / "b", layer.state_dict());
  EXPECT_EQ(home_of(view), Home::file);
  const void* address = view.data_ptr();
  set_home(view, Home::file);
  EXPECT_EQ(home_of(view), Home::device);
  EXPECT_EQ(view.data_ptr(), address);
  EXPECT_TRUE(
      same_bits({layer.weight(), io::load_safetensors(folder / "b").at("weight")}, {expected, expected}));
}

}  // namespace
}  // namespace halftape
