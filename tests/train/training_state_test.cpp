#include <halftape/train/training_state.h>

#include "support/resources.h"
#include "support/tensors.h"

namespace halftape::train {
namespace {

/// FP16, with dropout, shuffling, a schedule, an overflow at step 3 and a growth interval of 5.
struct Resumable {
  Resumable(Device device, std::uint64_t seed) {
    manual_seed(seed);
    model = std::make_unique<Gpt>(
        GptConfig{.layers = 1, .width = 8, .heads = 2, .max_length = 4, .vocab = 128, .dropout = 0.2});
    model->to(device);
    optimizer = std::make_unique<optim::AdamW>(
        decay_groups(model->parameters()),
        optim::AdamWOptions{.lr = 0.01, .schedule = optim::warmup_cosine(4, 20)});
    const auto loss = [this](const Batch& batch) {
      return model->loss(batch.inputs, batch.targets, Reduction::sum) * (trainer->steps() == 2 ? 1e9 : 1);
    };
    trainer = std::make_unique<Trainer>(
        loss, *optimizer,
        TrainerOptions{.precision = DType::f16, .scaler = {.init_scale = 64, .growth_interval = 5}});
  }

  Floats run_to(std::int64_t steps) const {
    const TokenDataset data = TokenDataset::from_text("the quick brown fox jumps over the lazy dog");
    Floats losses;
    while (trainer->steps() < steps) {
      const Batch batch = data.batch(trainer->batches(),
                                     {.batch = 2, .length = 4, .device = model->parameters()[0].device()});
      losses.push_back(trainer->step({batch}).loss);
    }
    return losses;
  }

  std::unique_ptr<Gpt> model;
  std::unique_ptr<optim::AdamW> optimizer;
  std::unique_ptr<Trainer> trainer;
};

HT_DEVICE_SUITE(TrainingStateOn);

// cli/resume_test.cpp does the same across processes.
TEST_P(TrainingStateOn, AResumedRunHasTheSameBits) {
  const ScratchFolder folder;
  const Resumable whole(device(), 1);
  whole.run_to(7);
  save_training_state(folder.path(), *whole.model, *whole.trainer, {.metadata = {{"note", "mine"}}});
  const Floats expected = whole.run_to(20);
  const StateDict expected_state = whole.trainer->state_dict();

  const Resumable resumed(device(), 2);
  EXPECT_EQ(load_training_state(folder.path(), *resumed.model, *resumed.trainer).at("note"), "mine");
  EXPECT_EQ(resumed.trainer->scaler().growth_tracker(), 4);
  EXPECT_EQ(resumed.run_to(20), expected);
  EXPECT_TRUE(same_state(resumed.model->state_dict(), whole.model->state_dict()));
  EXPECT_TRUE(same_state(resumed.trainer->state_dict(), expected_state));
  EXPECT_EQ(resumed.optimizer->step_count(), 19);
  EXPECT_EQ(resumed.trainer->scaler().get_scale(), 256);
}

TEST(TrainingState, ADamagedStateIsNamedAndChangesNothing) {
  const ScratchFolder folder;
  const Resumable saved({}, 1);
  saved.run_to(2);
  save_training_state(folder.path(), *saved.model, *saved.trainer);
  const Resumable fresh({}, 2);
  const StateDict weights = snapshot_of(fresh.model->state_dict());
  const StateDict state = snapshot_of(fresh.trainer->state_dict());
  const auto load = [&] { load_training_state(folder.path(), *fresh.model, *fresh.trainer); };

  for (const std::string name : {"model.safetensors", "training_state.safetensors", "training_state.json"}) {
    const std::string whole = folder.read(name);
    std::string flipped = whole;
    flipped[flipped.size() - 2] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, whole.size() / 2)}) {
      folder.write(name, damaged);
      EXPECT_ERROR(load(), name + "\" is damaged");
    }
    folder.write(name, whole);
  }
  optim::SGD other_kind(fresh.model->parameters());
  Trainer other({}, other_kind);
  EXPECT_ERROR(load_training_state(folder.path(), *fresh.model, other), "does not fit the trainer");
  folder.write("training_state.json", R"({"format_version": 99})");
  EXPECT_ERROR(load(), "has format version 99");
  EXPECT_TRUE(same_state(fresh.model->state_dict(), weights));
  EXPECT_TRUE(same_state(fresh.trainer->state_dict(), state));
}

TEST(TrainingState, AnyModelCanBeSaved) {
  const ScratchFolder folder;
  nn::Linear model(2, 3);
  optim::SGD optimizer(model.parameters());
  Trainer trainer({}, optimizer);
  save_training_state(folder.path(), model, trainer);
  const StateDict saved = snapshot_of(model.state_dict());
  model.weight().detach().zero_();
  load_training_state(folder.path(), model, trainer);
  EXPECT_TRUE(same_state(model.state_dict(), saved));
}

}  // namespace
}  // namespace halftape::train
