#include <halftape/train/gpt.h>
#include <halftape/train/trainer.h>

#include <cmath>

#include "support/reference.h"
#include "support/resources.h"
#include "support/tensors.h"

namespace halftape::train {
namespace {

/// The model, batch and optimiser of the "gpt" reference.
struct Rig {
  Rig(Device device, DType precision, const GptConfig& config = {2, 8, 2, 5, 11})
      : model(config),
        optimizer(decay_groups(model.to(device).parameters()), {.lr = 0.01,
                                                                .beta2 = 0.95,
                                                                .weight_decay = 0.1,
                                                                .max_grad_norm = 0.25,
                                                                .schedule = optim::warmup_cosine(2, 6, 0.1)}),
        trainer([this](const Batch& next) { return model.loss(next.inputs, next.targets, Reduction::sum); },
                optimizer, {.precision = precision, .scaler = {.init_scale = 1024}}) {
    set_waves(model);
    const Tensor tokens = Reference("gpt").tensor("tokens").to(device);
    batch = {slice(tokens, 1, 0, -1), slice(tokens, 1, 1, 6)};
  }

  Tensor losses(int steps) {
    Floats values;
    for (int i = 0; i < steps; ++i) values.push_back(trainer.step({batch}).loss);
    return from_vector(values, {steps});
  }

  Gpt model;
  optim::AdamW optimizer;
  Trainer trainer;
  Batch batch;
};

HT_DEVICE_SUITE(Training);

TEST_P(Training, LossesMatchPyTorch) {
  for (const DType precision : real_types) {
    EXPECT_TRUE(close_to(Rig(device(), precision).losses(6), Reference("gpt").tensor("losses"),
                         tolerance_of(precision)))
        << precision;
  }
}

TEST_P(Training, RecomputingChangesNoBitsAndDevicesAgree) {
  const auto run = [](Device where, double ratio) {
    manual_seed(1);
    Rig rig(where, DType::f16, {2, 8, 2, 5, 11, 0.2});
    apply_gradient_checkpointing(rig.model, ratio);
    Tensors results{rig.losses(3)};
    for (const Tensor& weight : rig.model.parameters()) results.push_back(weight);
    return results;
  };
  const Tensors plain = run(device(), 0);
  EXPECT_TRUE(same_bits(run(device(), 1), plain));
  EXPECT_TRUE(close_to(plain[0], run(Device::cpu(), 0)[0], tolerance_of(DType::f16)));
}

TEST_P(Training, AWarmStepTakesNothingNewAndKeepsNothing) {
  const ScriptedMemory memory(device(), true);
  Rig rig(device(), DType::f16);
  rig.losses(2);
  const std::size_t allocations = memory->allocations;
  const std::size_t live = live_bytes();
  rig.losses(2);
  EXPECT_EQ(memory->allocations, allocations);
  EXPECT_EQ(live_bytes(), live);
}

TEST_P(Training, EveryAllocationOfAStepMayFail) {
  const ScriptedMemory memory(device(), true);
  const MemoryManager quiet({.device = device(), .on_report = [](const MemoryReport&) {}});
  Rig rig(device(), DType::f16, {1, 4, 1, 5, 11});
  Rig undisturbed(device(), DType::f16, rig.model.config());
  apply_gradient_checkpointing(rig.model, 1);
  const Batch smaller{slice(rig.batch.inputs, 0, 0, 1), slice(rig.batch.targets, 0, 0, 1)};

  const auto step_fails_at = [&](std::size_t k) {
    set_memory_caching(device(), false);  // So that every allocation reaches the resource.
    memory->fail_from = memory->allocations + k;
    std::optional<OutOfMemory::Details> failure;
    try {
      const MemoryMonitor monitor("step", quiet);
      rig.trainer.step({rig.batch});
    } catch (const OutOfMemory& error) {
      failure = error.details();
    }
    memory->fail_from = SIZE_MAX;
    set_memory_caching(device(), true);
    return failure;
  };

  std::size_t k = 0;
  for (;; ++k) {
    for (Rig* each : {&rig, &undisturbed}) each->trainer.step({smaller});
    ASSERT_TRUE(same_bits(rig.model.parameters(), undisturbed.model.parameters())) << k;
    const std::size_t live = live_bytes();
    const auto failure = step_fails_at(k);
    if (!failure) break;
    ASSERT_EQ(live_bytes(), live) << k;
    ASSERT_THAT(failure->scope, ::testing::StartsWith("step"));
    ASSERT_GT(failure->requested_bytes, 0U);
    ASSERT_GE(failure->live_bytes, live);
    ASSERT_EQ(failure->free_bytes + failure->live_bytes + failure->cached_bytes, memory->total_bytes);
  }
  EXPECT_GT(k, 50U);
}

TEST_P(Training, TheTrainerStopsWhenGradientsStayNan) {
  const Tensor w = parameter({1});
  optim::SGD optimizer({w});
  const auto loss = [&](const Batch& batch) { return sum(w * batch.inputs); };
  const Batch poisoned{data({not_a_number}), indices({0})};
  for (const DType precision : real_types) {
    Trainer trainer(loss, optimizer, {.precision = precision});
    EXPECT_ERROR(for (int i = 0; i < 200; ++i) trainer.step({poisoned}),
                 "infinite or NaN in 50 steps in a row");
    EXPECT_EQ(trainer.skipped_steps(), 50);
    EXPECT_EQ(w.item<float>(), 1);
  }
}

TEST_P(Training, MicroBatchesAreWeightedByTheirTargets) {
  // With logits (0, b) and target 0 the loss is log(1 + e^b).
  const auto rows_with_loss = [](std::int64_t counted, double loss) {
    const Tensor logits = expand(data({0, static_cast<float>(std::log(std::expm1(loss)))}), {100, 2});
    return Batch{logits, where(arange(100, on()) < counted, 0, default_ignore_index)};
  };
  const auto step_on = [](const std::vector<Batch>& batches) {
    Tensor shift = parameter({0, 0});
    optim::SGD optimizer({shift}, {.lr = 1});
    const auto loss = [&](const Batch& batch) {
      return cross_entropy(batch.inputs + shift, batch.targets, {.reduction = Reduction::sum});
    };
    EXPECT_NEAR(Trainer(loss, optimizer, {.precision = DType::f32}).step(batches).loss, 210.0 / 110, 1e-5);
    return shift;
  };
  const Batch few = rows_with_loss(10, 1);
  const Batch many = rows_with_loss(100, 2);
  const Batch whole{cat({few.inputs, many.inputs}), cat({few.targets, many.targets})};
  EXPECT_TRUE(close_to(step_on({few, many}), step_on({whole}), tolerance_of(DType::f32)));
}

TEST_P(Training, GptIsCausalAndGeneratesFromItsLogits) {
  Rig rig(device(), DType::f32);
  const Tensor& inputs = rig.batch.inputs;
  const Tensor& targets = rig.batch.targets;
  const Tensor logits = rig.model(inputs);
  EXPECT_TRUE(close_to(cross_entropy(logits, targets), rig.model.loss(inputs, targets), 1e-5));
  EXPECT_TRUE(close_to(rig.model(slice(inputs, 1, 0, 3)), slice(logits, 1, 0, 3), 1e-5));

  const auto drawn =
      rig.model.generate(slice(inputs, 0, 0, 1).to_vector<std::int64_t>(), {.count = 3, .temperature = 0});
  ASSERT_EQ(drawn.size(), 3U);
  EXPECT_EQ(drawn[0], argmax(logits, -1).to_vector<std::int64_t>()[4]);
  EXPECT_THAT(rig.model.generate({1}, {.count = 12, .temperature = 9, .vocab_limit = 2}),
              Each(::testing::Lt(2)));
  EXPECT_TRUE(rig.model.is_training());
  EXPECT_ERROR(rig.model(cat({inputs, inputs}, 1)), "at most 5");
}

TEST_P(Training, SamplingApproachesTheArgmax) {
  Rig rig(device(), DType::f32);
  const auto drawn = [&](double temperature) {
    return rig.model.generate({3, 7}, {.count = 2, .temperature = temperature});
  };
  for (const double temperature : {1e-9, 1e-40, 1e-300})
    EXPECT_EQ(drawn(temperature), drawn(0)) << temperature;
}

}  // namespace
}  // namespace halftape::train
