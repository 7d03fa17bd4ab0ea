#include <halftape/train/trainer.h>

#include <atomic>
#include <barrier>
#include <cstring>
#include <thread>

#include "support/tensors.h"

// Two ranks as two threads, over an engine that checks nothing itself.

namespace halftape {
namespace {

struct Meeting {
  std::barrier<> gate{2};
  std::array<Tensor, 2> offers;
};

class ThreadGroup final : public dist::Group {
 public:
  ThreadGroup(Meeting& meeting, int rank) : Group({rank, 2, rank, 2}), meeting_(meeting) {}
  void start_sum(const Tensor& tensor) override { exchange(tensor, true); }
  void start_broadcast(const Tensor& tensor) override { exchange(tensor, false); }
  void wait() override {}

 private:
  void exchange(const Tensor& tensor, bool sums) {
    meeting_.offers.at(place().rank) = tensor.detach().clone();
    meeting_.gate.arrive_and_wait();
    const Tensor result = sums ? meeting_.offers[0] + meeting_.offers[1] : meeting_.offers[0];
    std::memcpy(tensor.data_ptr(), result.data_ptr(), tensor.nbytes());
    meeting_.gate.arrive_and_wait();
  }

  Meeting& meeting_;
};

using SharedGroup = std::shared_ptr<dist::Group>;

/// What `body(group, rank)` gives on each.
template <class Body>
auto on_two_threads(const Body& body) {
  Meeting meeting;
  const auto as_rank = [&](int rank) { return body(std::make_shared<ThreadGroup>(meeting, rank), rank); };
  std::array<decltype(as_rank(0)), 2> results{};
  std::thread other([&] { results[1] = as_rank(1); });
  results[0] = as_rank(0);
  other.join();
  return results;
}

train::Batch one_row(double value, std::int64_t width = 1) { return {full({width}, value), arange(1)}; }

TEST(ThreadRanks, AGroupAddedToTheOptimiserIsBroadcastAndReduced) {
  const auto bodies = on_two_threads([](const SharedGroup& group, int rank) {
    const Tensor body = full({1}, 1.0 + rank);
    const Tensor head = ones({1}, {.requires_grad = true});
    optim::SGD optimizer({head}, {.lr = 0.25});
    train::Trainer trainer([&](const train::Batch& batch) { return sum((body + head) * batch.inputs); },
                           optimizer, {.precision = DType::f32, .group = group});
    const Step step = [&] { trainer.step({one_row(1 + 2 * rank)}); };
    step();
    optimizer.add_param_group({{body.set_requires_grad()}});
    if (rank == 0) dry_run(step, {.device = Device::cpu()});
    step();
    return body.item<float>();
  });
  EXPECT_THAT(bodies, Each(1 - 0.25 * 2));
}

TEST(ThreadRanks, AWeightThatDataParallelWasNotGivenGetsAWarning) {
  std::atomic<int> warnings = 0;
  const LogSink previous = set_log_sink([&](LogLevel, std::string_view line) {
    if (line.find("give it to DataParallel::add") != std::string_view::npos) ++warnings;
  });
  const auto gradients = on_two_threads([](const SharedGroup& group, int rank) {
    const Tensors weights{ones({1}, {.requires_grad = true}), ones({1}, {.requires_grad = true})};
    dist::DataParallel parallel(group, Tensors{weights[0]});
    optim::SGD optimizer(weights);
    for (int step = 0; step < 3; ++step) {
      if (step == 2) parallel.add(weights);
      optimizer.zero_grad();
      parallel.backward((weights[0] + weights[1]) * (1 + 2 * rank));
      optimizer.step();
    }
    return weights[1].grad().item<float>();
  });
  set_log_sink(previous);
  EXPECT_EQ(warnings, 2) << "once on each rank";
  EXPECT_THAT(gradients, Each(2));
}

TEST(ThreadRanks, DrawTheirOwnMasksAndGetThemBackFromOneState) {
  for (const int seed_step : {0, 1}) {
    StateDict of_rank_0;
    const auto masks = on_two_threads([&](const SharedGroup& group, int rank) {
      manual_seed(100 + seed_step * rank);
      const Tensor w = ones({64}, {.requires_grad = true});
      optim::SGD optimizer({w});
      Floats mask;
      const auto loss = [&](const train::Batch& batch) {
        const Tensor dropped = dropout(batch.inputs, 0.5);
        mask = values_of(dropped);
        return sum(dropped * w);
      };
      train::Trainer trainer(loss, optimizer, {.precision = DType::f32, .group = group});
      trainer.step({one_row(1, 64)});
      if (rank == 0) of_rank_0 = snapshot_of(trainer.state_dict());
      trainer.step({one_row(1, 64)});
      const Floats uninterrupted = mask;
      trainer.load_state_dict(of_rank_0);
      trainer.step({one_row(1, 64)});
      EXPECT_EQ(mask, uninterrupted);
      return mask;
    });
    EXPECT_NE(masks[0], masks[1]);
  }
}

TEST(ThreadRanks, OneMoreRoundOfALoopIsAnErrorOnBoth) {
  const auto errors = on_two_threads([](const SharedGroup& group, int rank) {
    std::string first = error_of([&] {
      for (int batch = rank; batch < 5; batch += 2) all_sum(*group, full({}, 16.0));
      all_sum(*group, ones({}));
    });
    EXPECT_ERROR(all_sum(*group, ones({})), "out of step");
    return first;
  });
  EXPECT_THAT(
      errors,
      Each(::testing::ContainsRegex("rank 0 is in all_sum at threads_test.cpp:[0-9]+, but rank 1 is in")));
}

TEST(ThreadRanks, MayCallFromTwoBranchesButNotWithOtherTensors) {
  const LogSink previous = set_log_sink({});
  const auto totals = on_two_threads([](const SharedGroup& group, int rank) {
    EXPECT_ERROR(all_sum(*group, ones({2 + rank})), "1 of 2 ranks differ");
    if (rank == 0) return all_sum(*group, ones({})).item<float>();
    return all_sum(*group, full({}, 2.0)).item<float>();
  });
  set_log_sink(previous);
  EXPECT_THAT(totals, Each(3));
  const auto errors = on_two_threads([](const SharedGroup& group, int rank) {
    return error_of([&] { all_sum(*group, ones({}), rank == 0 ? "the loss" : "the count"); });
  });
  EXPECT_THAT(errors, Each(HasSubstr("all_sum of the loss, but rank 1 is in all_sum of the count")));
}

TEST(ThreadRanks, AnErrorThatOneCatchesIsThrownOnTheOther) {
  for (const bool in_backward : {false, true}) {
    const auto errors = on_two_threads([&](const SharedGroup& group, int rank) {
      const auto trip = [&](bool here) {
        if (here && rank == 1) throw Error("a bad batch");
      };
      const Function tripping{
          "tripping",
          [&](ForwardContext&, const Tensors& x) { return trip(!in_backward), Tensors{x[0] * 1}; },
          [&](const BackwardContext&, const Tensors& grads) { return trip(in_backward), grads; }};
      const Tensor w = ones({1}, {.requires_grad = true});
      optim::SGD optimizer({w}, {.lr = 1});
      train::Trainer trainer([&](const train::Batch&) { return sum(tripping({w})[0]); }, optimizer,
                             {.precision = DType::f32, .group = group});
      std::string first = error_of([&] { trainer.step({one_row(1)}); });
      EXPECT_ERROR(trainer.step({one_row(1)}), "out of step");
      EXPECT_EQ(w.item<float>(), 1);
      return first;
    });
    EXPECT_THAT(errors, ElementsAre(HasSubstr("rank 1 failed: a bad batch"), "a bad batch"));
  }
}

TEST(ThreadRanks, ThatHaveFrozenOtherWeightsAreRefused) {
  const auto errors = on_two_threads([](const SharedGroup& group, int rank) {
    const Tensors weights{ones({1}, {.requires_grad = rank == 0}), ones({1}, {.requires_grad = rank == 1})};
    dist::DataParallel parallel(group, weights);
    return error_of([&] { parallel.backward(weights[0] + weights[1]); });
  });
  EXPECT_THAT(errors, Each(HasSubstr("1 of 2 ranks differ")));
}

}  // namespace
}  // namespace halftape
