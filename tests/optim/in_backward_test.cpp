#include <halftape/train/gpt.h>
#include <halftape/train/trainer.h>
#include <halftape/train/training_state.h>

#include "support/resources.h"
#include "support/tensors.h"

// The oracle is an ordinary step.

namespace halftape::train {
namespace {

/// Its head is tied to its embedding, and its block is replayed.
template <class Optimizer>
struct InBackwardRig {
  InBackwardRig(Device device, bool in_backward)
      : model({1, 4, 1, 3, 5}),
        optimizer(model.to(device).parameters(), {.lr = 0.01, .schedule = optim::warmup_cosine(2, 6)}),
        trainer([this](const Batch& next) { return model.loss(next, Reduction::sum); }, optimizer,
                {.precision = DType::f32, .cuda_graph = in_backward, .update_in_backward = in_backward}),
        tokens(reshape(arange(3, {DType::i64, device}), {1, 3})) {
    set_waves(model);
    apply_gradient_checkpointing(model, 1);
  }

  StepReport step() { return trainer.step({{tokens, tokens}}); }

  Gpt model;
  Optimizer optimizer;
  Trainer trainer;
  Tensor tokens;
};

template <class Optimizer>
void expect_ordinary_steps(Device device) {
  InBackwardRig<Optimizer> early(device, true);
  InBackwardRig<Optimizer> ordinary(device, false);
  for (int step = 0; step < 3; ++step) {
    const StepReport report = early.step();
    const StepReport expected = ordinary.step();
    EXPECT_EQ(std::tie(report.loss, report.grad_norm, report.lr),
              std::tie(expected.loss, expected.grad_norm, expected.lr));
  }
  EXPECT_TRUE(same_bits(early.model.parameters(), ordinary.model.parameters()));
  EXPECT_TRUE(same_state(early.optimizer.state_dict(), ordinary.optimizer.state_dict()));
  EXPECT_EQ(early.trainer.graph_stats().captures, device.is_cuda() ? 1 : 0)
      << early.trainer.graph_stats().obstacle;
}

HT_DEVICE_SUITE(InBackward);

TEST_P(InBackward, GivesTheBitsOfAnOrdinaryStep) {
  const ScriptedMemory memory(device(), true);
  expect_ordinary_steps<optim::AdamW>(device());
  expect_ordinary_steps<optim::Lion>(device());
}

TEST_P(InBackward, FreesEachGradientAndSkipsOnlyOneThatIsNotFinite) {
  const Tensors weights{parameter({1}), parameter({1}), parameter({1})};
  optim::SGD optimizer(weights, {.lr = 0.5});
  weights[0].register_hook([last = weights[2]](const Tensor&) {
    EXPECT_EQ(last.item<float>(), 0);
    EXPECT_FALSE(last.grad().defined());
  });
  const Tensor first = weights[0] * 1;
  const Tensor second = first + weights[1] * inf;
  EXPECT_TRUE(optimizer.step_in_backward(second + weights[2] * 2).skipped.item<bool>());
  EXPECT_THAT(values_of(cat(weights)), ElementsAre(0.5, 1, 0));
  EXPECT_EQ(optimizer.state_dict().at("parameter.1.steps").item<std::int64_t>(), 0);
}

TEST(UpdateInBackward, AStepThatFailsHalfWayIsNeverSaved) {
  InBackwardRig<optim::AdamW> rig({}, true);
  const ScratchFolder folder;
  const auto fail_at = [&](const Tensor& parameter) {
    const HookHandle hook = parameter.register_hook([](const Tensor&) { throw Error("on purpose"); });
    EXPECT_ERROR(rig.step(), "on purpose");
    hook.remove();
  };
  fail_at(rig.model.parameters().end()[-2]);  // The final norm's weight, which is finished first.
  save_training_state(folder.path(), rig.model, rig.trainer);
  fail_at(rig.model.parameters().front());
  EXPECT_ERROR(save_training_state(folder.path(), rig.model, rig.trainer), "neither saved nor stepped");
  EXPECT_ERROR(rig.step(), "neither saved nor stepped");

  load_training_state(folder.path(), rig.model, rig.trainer);
  InBackwardRig<optim::AdamW> undisturbed({}, false);
  for (auto* each : {&rig, &undisturbed}) each->step();
  EXPECT_TRUE(same_bits(rig.model.parameters(), undisturbed.model.parameters()));
}

TEST(UpdateInBackward, SaysWhatItCannotDo) {
  const Tensor w = ones({1}).set_requires_grad();
  EXPECT_ERROR(optim::SGD({w}, {.max_grad_norm = 1}).step_in_backward(w * 2), "cannot clip");
  optim::SGD optimizer({w});
  const auto loss = [&](const Batch&) { return w * 2; };
  EXPECT_ERROR(Trainer(loss, optimizer, {.precision = DType::f16, .update_in_backward = true}), "use bf16");
  EXPECT_ERROR(Trainer(loss, optimizer, {.update_in_backward = true}).step({{}, {}}), "one micro-batch");
  (w * 2).backward();
  EXPECT_ERROR(optimizer.step_in_backward(w * 2), "cannot accumulate");
  EXPECT_EQ(w.item<float>(), 1);
}

}  // namespace
}  // namespace halftape::train
