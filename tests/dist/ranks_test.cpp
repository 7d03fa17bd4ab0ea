#include <halftape/dist/mpi.h>
#include <halftape/train/gpt.h>
#include <halftape/train/trainer.h>

#include "support/tensors.h"

// Run under `mpirun -n 2`. Both ranks take every test.

namespace halftape {
namespace {

/// Passes everything on, and notes the length of each sum but the roll calls, which are of integers.
class WatchedGroup final : public dist::Group {
 public:
  explicit WatchedGroup(std::shared_ptr<Group> engine) : Group(engine->place()), engine_(std::move(engine)) {}

  void start_sum(const Tensor& tensor) override {
    if (is_floating(tensor.dtype())) sums.push_back(tensor.numel());
    engine_->start_sum(tensor);
  }
  void start_broadcast(const Tensor& tensor) override { engine_->start_broadcast(tensor); }
  void progress() override { engine_->progress(); }
  void wait() override { engine_->wait(); }

  std::vector<std::int64_t> sums;

 private:
  std::shared_ptr<Group> engine_;
};

std::shared_ptr<dist::Group> engine_of_world;
/// It has none of the calls for shards, so it takes their defaults.
std::shared_ptr<WatchedGroup> world;

class Ranks : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam().is_cuda() && cuda_device_count() == 0) GTEST_SKIP() << cuda_unavailable_reason();
    manual_seed(rank());
  }

  static int rank() { return world->place().rank; }
  static Device device() {
    return GetParam().is_cpu() ? Device::cpu() : Device::cuda(rank() % cuda_device_count());
  }
  static Tensor parameter(std::int64_t length, double value) {
    return full({length}, value, {.device = device(), .requires_grad = true});
  }

  static bool is_same_on_both(const Tensor& tensor) {
    const Tensor first = tensor.detach().clone();
    broadcast(*world, {first});
    return same_bits({tensor}, {first});
  }
};
INSTANTIATE_TEST_SUITE_P(, Ranks, ::testing::Values(Device::cpu(), Device::cuda()), device_name);

TEST_P(Ranks, StartFromTheFirstRanksWeights) {
  const Tensor weight = parameter(3, 1 + rank());
  const Tensor strided = transpose(full({2, 3}, 5 + rank(), {DType::bf16, device()}), 0, 1);
  const dist::DataParallel parallel(world, Tensors{weight, strided, weight});
  EXPECT_THAT(values_of(weight), Each(1));
  EXPECT_THAT(values_of(strided), Each(5));
  EXPECT_ERROR(dist::DataParallel(world, Tensors{parameter(2 + rank(), 0)}),
               "1 of 2 ranks differ from rank 0's");
}

TEST_P(Ranks, AWeightIsReducedOnceAfterItsLastContribution) {
  for (const bool nested : {false, true}) {
    const Tensor x = parameter(1, 2);
    const Tensor w = parameter(1, 3);
    dist::DataParallel parallel(world, Tensors{w});
    const auto f = [&](const Tensor& t) { return checkpoint([&](const Tensor& u) { return u * w; }, t); };
    const Tensor y = nested ? checkpoint([&](const Tensor& t) { return f(f(t)); }, x) : f(f(x));
    world->sums.clear();
    parallel.backward(y + w);
    EXPECT_THAT(values_of(w.grad()), ElementsAre(13));
    EXPECT_THAT(values_of(x.grad()), ElementsAre(9));
    EXPECT_EQ(world->sums.size(), 2U) << "the gradient, and who had one";
  }
}

TEST_P(Ranks, BucketsLeaveWhileBackwardRunsAndOnceInAWindow) {
  const Tensors weights{parameter(7, 1), parameter(2, 1), parameter(3, 1), parameter(100, 1)};
  dist::DataParallel parallel(world, weights, {.bucket_bytes = 24});
  std::vector<std::int64_t> sent_before_the_first;
  const Function spy{"spy", [](ForwardContext&, const Tensors& x) { return Tensors{x[0] * 1}; },
                     [&](const BackwardContext&, const Tensors& grads) {
                       sent_before_the_first = world->sums;
                       return grads;
                     }};
  const auto loss = [&] {
    Tensor total = sum(spy({weights[0]})[0]);
    for (std::size_t i = 1; i < weights.size(); ++i) total = total + sum(weights[i]);
    return total * (1 + 2 * rank());
  };
  world->sums.clear();
  loss().backward();
  parallel.backward(loss());
  EXPECT_THAT(sent_before_the_first, ElementsAre(100, 5));
  EXPECT_THAT(world->sums, ElementsAre(100, 5, 7, 4));
  for (const Tensor& weight : weights) EXPECT_THAT(values_of(weight.grad()), Each(4));
}

TEST_P(Ranks, MayUseDifferentParameters) {
  const Tensors weights{parameter(2, 1), parameter(2, 1), parameter(2, 1),
                        parameter(2, 1).set_requires_grad(false)};
  for (const std::size_t bucket_bytes : {0, 1000}) {
    dist::DataParallel(world, weights, {bucket_bytes, false})
        .backward(sum(weights[rank()] * weights[3]) * (2 + rank()));
    EXPECT_THAT(values_of(weights[0].grad()), Each(2));
    EXPECT_THAT(values_of(weights[1].grad()), Each(3));
    EXPECT_FALSE(weights[2].grad().defined() || weights[3].grad().defined());
    for (const Tensor& weight : weights) weight.set_grad({});
  }
}

TEST_P(Ranks, AreWeightedByTheirTargets) {
  const Tensor w = parameter(1, 1);
  optim::SGD optimizer({w}, {.lr = 1});
  train::Trainer trainer([&](const train::Batch& batch) { return sum(batch.inputs * w); }, optimizer,
                         {.precision = DType::f32, .group = world});
  const std::int64_t tokens = rank() == 0 ? 10 : 100;
  const train::StepReport report = trainer.step(
      {{full({tokens}, 1.0 + rank(), {.device = device()}), zeros({tokens}, {DType::i64, device()})}});
  EXPECT_FLOAT_EQ(report.loss, 210.0f / 110);
  EXPECT_NEAR(w.item<float>(), 1 - 210.0f / 110, 1e-6);
}

TEST_P(Ranks, AnOverflowOnOneMakesBothSkip) {
  const Tensors weights{parameter(3, 1), parameter(5, 2)};
  dist::DataParallel parallel(world, weights, {.bucket_bytes = 0});
  optim::AdamW optimizer(weights, {.lr = 0.1});
  LossScaler scaler;
  for (const bool overflows : {true, false}) {
    const Tensor factor =
        overflows && rank() == 1 ? full({3}, inf, {.device = device()}) : randn({3}, {.device = device()});
    parallel.backward(scaler.scale(sum(weights[0] * factor) + sum(weights[1])));
    EXPECT_EQ(scaler.step(optimizer).skipped.item<bool>(), overflows);
    scaler.update();
    optimizer.zero_grad();
    EXPECT_EQ(scaler.get_scale(), 32768);
    EXPECT_EQ(values_of(weights[1])[0] == 2, overflows);
    EXPECT_TRUE(is_same_on_both(weights[0]) && is_same_on_both(weights[1]));
  }
}

TEST_P(Ranks, ADryRunCountsTheBucketsAndSendsNothing) {
  nn::Sequential model{nn::Linear(32, 32), nn::Linear(32, 32)};
  dist::DataParallel parallel(world, model.to(device()));
  const auto step = [&] {
    parallel.backward(sum(model(ones({1, 32}, {.device = device()}))));
    model.zero_grad();
  };
  world->sums.clear();
  const DryRunReport predicted = dry_run(step, {.model = &model});
  EXPECT_TRUE(world->sums.empty());
  reset_peak_memory(device());
  step();
  EXPECT_EQ(memory_stats(device()).peak_bytes, predicted.peak_bytes);
}

TEST_P(Ranks, AFailedBackwardIsNotCarriedOnFrom) {
  const Tensor w = parameter(1, 1);
  dist::DataParallel parallel(world, Tensors{w});
  EXPECT_ERROR(parallel.backward(w.detach()), "not on the tape");
  EXPECT_ERROR(parallel.backward(w * 2), "out of step");
}

/// A tied table, a matrix that is used twice and one with a hook, in sizes that no rank's part divides.
struct ShardedModel : nn::Module {
  explicit ShardedModel(Device device) {
    set_waves(*this);
    to(device);
    hooked->weight().register_hook([](const Tensor& gradient) { return gradient * 0.5; });
  }

  Tensor forward(const Tensor& tokens) override {
    const Tensor x = (*twice)(tanh(checkpoint(twice, (*table)(tokens))));
    return linear_cross_entropy(tanh((*hooked)(x)), table->weight(), tokens, {.chunk_rows = 2});
  }

  std::shared_ptr<nn::Embedding> table = register_module("table", nn::Embedding(91, 47));
  std::shared_ptr<nn::Linear> twice = register_module("twice", nn::Linear(47, 47));
  std::shared_ptr<nn::Linear> hooked = register_module("hooked", nn::Linear(47, 47));
};

TEST_P(Ranks, InShardsTakeTheStepsOfWholeCopies) {
  using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(const Tensors&)>;
  const MakeOptimizer sgd = [](const Tensors& weights) {
    return std::make_unique<optim::SGD>(weights,
                                        optim::SGDOptions{.lr = 0.5, .momentum = 0.9, .max_grad_norm = 0.1});
  };
  const MakeOptimizer coded = [](const Tensors& weights) {
    return std::make_unique<optim::AdamW>(weights,
                                          optim::AdamWOptions{.eps = 1e-3, .state_dtype = DType::u8});
  };
  const MakeOptimizer by_rule = [](const Tensors& weights) { return std::make_unique<optim::Lion>(weights); };

  const auto train = [&](const std::shared_ptr<dist::Group>& group, const MakeOptimizer& make, bool shard) {
    ShardedModel model(device());
    const auto optimizer = make(model.parameters());
    dist::DataParallel parallel(group, model, {.shard = shard});
    Tensors seen;
    for (int step = 0; step < 2; ++step) {
      const Tensor tokens = arange(3, {.device = device()}) * 30 + rank() + 2 * step;
      model(tokens).backward();
      parallel.backward(model(tokens + 7));
      seen.push_back(model.table->weight().grad().to(Device::cpu()).clone());
      seen.push_back(optimizer->step().grad_norm);
      optimizer->zero_grad();
    }
    EXPECT_EQ(home_of(model.twice->weight()), shard ? Home::shard : Home::device);
    EXPECT_EQ(home_of(model.twice->bias()), Home::device);
    for (const Tensor& weight : model.parameters()) seen.push_back(weight.detach().clone());
    return seen;
  };
  for (const auto& [group, make] : {std::pair{engine_of_world, sgd},
                                    {engine_of_world, coded},
                                    {engine_of_world, by_rule},
                                    {world, sgd}}) {
    const Tensors expected = train(group, make, false);
    const Tensors actual = train(group, make, true);
    for (std::size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(close_to(actual[i], expected[i], 1e-3)) << i;
  }
  set_staging_bytes(device(), 0);
}

TEST_P(Ranks, TheFirstReadsShardsAloneAndMayFail) {
  const Tensor values = wave({50, 63}, 1).to(DType::bf16).to(device());
  const Tensor frozen = values.clone();
  const dist::DataParallel parallel(engine_of_world, Tensors{frozen}, {.shard = true});
  ASSERT_EQ(home_of(frozen), Home::shard);
  int calls = 0;
  const auto read_and_fail = [&] {
    ++calls;
    EXPECT_TRUE(same_bits({slice(frozen, 0, 31, 35).clone()}, {slice(values, 0, 31, 35)}));
    throw Error("the disk is full");
  };
  EXPECT_EQ(error_of([&] { dist::on_first_rank(*engine_of_world, read_and_fail); }) == "the disk is full",
            rank() == 0);
  EXPECT_EQ(calls, rank() == 0 ? 1 : 0);

  set_home(frozen, Home::device);
  EXPECT_TRUE(same_bits({frozen}, {values}));
  EXPECT_ERROR(set_home(frozen, Home::shard), "shards need ranks");
  set_staging_bytes(device(), 0);
}

TEST(RanksOnTheCpu, WaitingForOneThatNeverComesIsAnError) {
  const std::shared_ptr<dist::Group> impatient = dist::join_mpi({.timeout_seconds = 0.05});
  const Tensor value = ones({1});
  if (impatient->place().rank == 0) {
    impatient->start_sum(value);
    EXPECT_ERROR(impatient->wait(), "has waited 0.05 seconds for the others");
  }
  all_sum(*world, value.clone());
}

TEST(RanksOnTheStandIn, AStalledExchangeBetweenGpusIsAnError) {
  if (std::getenv("NCCL_STAND_IN_STALLS") == nullptr) GTEST_SKIP() << "it needs an NCCL that stalls";
  const std::shared_ptr<dist::Group> group = dist::join_mpi({.timeout_seconds = 3});
  const Tensor value = ones({1}, {.device = Device::cuda(group->place().rank)});
  group->start_sum(value);
  EXPECT_ERROR(group->wait(), "has waited 3 seconds for the other GPUs");
  EXPECT_ERROR(group->start_sum(value), "an earlier exchange between the GPUs failed");
}

TEST(RanksOnTheCpu, OperationsThatDoNotMatchAreAnErrorOnBoth) {
  for (const bool in_kind : {false, true}) {
    const std::shared_ptr<dist::Group> group = dist::join_mpi();
    const int rank = group->place().rank;
    const Tensor value = ones({in_kind ? 1 : 1 + rank});
    in_kind&& rank == 1 ? group->start_broadcast(value) : group->start_sum(value);
    EXPECT_ERROR(group->wait(), "and another rank something else");
    EXPECT_ERROR(all_sum(*group, value), "out of step");
    EXPECT_THAT(values_of(value), Each(1));
  }
}

TEST(RanksOnTheCpu, WaitingForOneThatHasLeftIsAnError) {
  std::shared_ptr<dist::Group> group = dist::join_mpi();
  EXPECT_EQ(all_sum(*group, ones({})).item<float>(), 2);
  if (group->place().rank == 0) {
    EXPECT_ERROR(all_sum(*group, ones({})), "rank 1 has left the group");
  }
  group.reset();
  EXPECT_EQ(all_sum(*world, ones({})).item<float>(), 2);
}

}  // namespace
}  // namespace halftape

int main(int argc, char** argv) {
  ::testing::InitGoogleMock(&argc, argv);
  halftape::engine_of_world = halftape::dist::join_mpi();
  halftape::world = std::make_shared<halftape::WatchedGroup>(halftape::engine_of_world);
  const int status = RUN_ALL_TESTS();
  halftape::world.reset();
  halftape::engine_of_world.reset();
  return status;
}
