#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

/// Calls `fn(inputs...)`, checkpointed or not, so that one piece of code is both the test and its oracle.
struct Caller {
  bool checkpointed;

  template <class Fn, class... Inputs>
  auto operator()(Fn fn, const Inputs&... inputs) const {
    return checkpointed ? checkpoint(fn, inputs...) : fn(inputs...);
  }
};

void expect_same_either_way(const std::function<Tensors(Caller)>& run) {
  manual_seed(1);
  const Tensors plain = run({false});
  manual_seed(1);
  EXPECT_TRUE(same_bits(run({true}), plain));
}

HT_DEVICE_SUITE(Checkpoint);

TEST_P(Checkpoint, EachWrapperKeepsItsOwnBlock) {
  const Tensor x = parameter({1});
  Tensor y = x;
  for (const double factor : {2.0, 3.0, 5.0}) {
    const auto block = [factor](const Tensor& t) { return t * full({1}, factor, on()); };
    y = checkpoint(block, y);
  }
  y.backward();
  EXPECT_EQ(y.item<float>(), 30);
  EXPECT_EQ(x.grad().item<float>(), 30);
}

TEST_P(Checkpoint, DropoutReplaysAndLeavesTheSequenceAlone) {
  expect_same_either_way([](Caller call) -> Tensors {
    const Tensor x = randn({67}, trainable());
    const auto block = [](const Tensor& t) { return tanh(dropout(t, 0.5)); };
    const Tensor loss = sum(call(block, call(block, x)));
    const Tensor between = rand({3}, on());
    loss.backward();
    return {x.grad(), between, rand({3}, on())};
  });
}

TEST_P(Checkpoint, CapturedWeightsGetGradients) {
  expect_same_either_way([](Caller call) {
    const Tensor frozen = randn({4, 3}, on());
    const Tensor weight = randn({2, 3}, trainable());
    sum(call([=](const Tensor& ids) { return tanh(linear(embedding(ids, frozen), weight)); },
             indices({1, 3})))
        .backward();
    EXPECT_TRUE(weight.grad().defined());
    EXPECT_FALSE(frozen.grad().defined());
    return Tensors{weight.grad()};
  });
}

TEST_P(Checkpoint, UnusedAndIntegerInputsAndOutputs) {
  expect_same_either_way([](Caller call) {
    const Tensor x = randn({3}, trainable());
    const Tensor unused = randn({3}, trainable());
    const Tensor ignored = randn({3}, trainable());
    const auto block = [unused, ignored](const Tensor& t, const Tensor& counts,
                                         const std::optional<Tensor>& absent, int power) {
      return std::tuple(pow(t, power) * counts, argmax(t), exp(t * ignored), absent.has_value());
    };
    const auto [used, index, other, flag] = call(block, x, indices({1, 2, 3}), std::optional<Tensor>(), 3);
    sum(used).backward();
    EXPECT_FALSE(unused.grad().defined() || ignored.grad().defined() || index.requires_grad() || flag);
    return Tensors{x.grad(), index, other};
  });
}

TEST_P(Checkpoint, ASharedWeightInSequenceAndNested) {
  for (const bool nested : {false, true}) {
    const Tensor w = parameter({3});
    const Tensor x = parameter({2});
    const auto f = [w](const Tensor& t) { return t * w; };
    const auto twice = [f](const Tensor& t) { return checkpoint(f, checkpoint(f, t)); };
    ((nested ? checkpoint(twice, x) : twice(x)) + w).backward();
    EXPECT_EQ(w.grad().item<float>(), 13);
    EXPECT_EQ(x.grad().item<float>(), 9);
  }
}

TEST_P(Checkpoint, AReplayHasTheForwardsAutocastAndMode) {
  const AutocastOptions off{.enabled = false};
  const AutocastOptions bf16{.dtype = DType::bf16};
  const AutocastOptions f16{.dtype = DType::f16};
  for (const auto& scopes : {std::pair(bf16, off), {bf16, f16}, {off, bf16}, {f16, bf16}}) {
    for (const bool training : {true, false}) {
      expect_same_either_way([&](Caller call) {
        nn::Sequential block(nn::Linear(5, 7), nn::Dropout(0.5), nn::GELU(), nn::Linear(7, 1));
        block.to(device()).train(training);
        const Tensor loss = autocast(
            [&] {
              return sum(call(std::ref(block), randn({3, 5}, on())));
            },
            scopes.first)();
        block.train(!training);
        autocast([&] { loss.backward(); }, scopes.second)();
        EXPECT_EQ(block.is_training(), !training);
        return gradients_of(block.parameters());
      });
    }
  }
}

TEST_P(Checkpoint, BuffersAreUpdatedOnce) {
  const Tensor counter = data({0});
  const Tensor running = data({0});
  std::vector<bool> recomputing;
  const auto block = [&](const Tensor& t) {
    recomputing.push_back(is_recomputing());
    counter.add_(1);
    running.copy_(running * 0.5 + t.detach());
    return pow(t * counter, 2);
  };
  const Tensor x = parameter({4});
  for (int step = 0; step < 2; ++step) checkpoint(block, x).backward();
  EXPECT_EQ(counter.item<float>(), 2);
  EXPECT_EQ(running.item<float>(), 6);
  EXPECT_EQ(x.grad().item<float>(), 8 + 32);
  EXPECT_THAT(recomputing, ElementsAre(false, true, false, true));
}

TEST_P(Checkpoint, AReplaySeesBuffersAsItsForwardDid) {
  for (const bool guarded : {false, true}) {
    expect_same_either_way([&](Caller call) -> Tensors {
      const Tensor statistics = data({1, 2});
      const Tensor steps = data({0});
      const auto centre = [=](const Tensor& t, int layer) {
        const Tensor mine = slice(statistics, 0, layer, layer + 1);
        Tensor y = tanh(t - mine);
        if (!guarded || !is_recomputing()) mine.mul_(0.5).add_(t.detach());
        return exp(y);
      };
      const auto count = [=](const Tensor& t) {
        if (!guarded || !is_recomputing()) steps.add_(1);
        return tanh(t - steps);
      };
      const Tensor x = parameter({0.5});
      const Tensor y = call(count, call([=](const Tensor& t) { return call(centre, call(centre, t, 0), 1); },
                                        call(centre, x, 0)));
      for (const bool retain : {true, false}) y.backward({.retain_graph = retain});
      return {x.grad(), statistics, steps};
    });
  }
}

TEST_P(Checkpoint, GuardedCodeMayUseTheTape) {
  expect_same_either_way([](Caller call) -> Tensors {
    const Tensor x = parameter({1, 2});
    const auto block = [](const Tensor& t) {
      const Tensor hidden = tanh(t);
      if (!is_recomputing()) max(abs(hidden));
      return exp(hidden);
    };
    return grad({sum(call(block, x))}, {x});
  });
}

TEST_P(Checkpoint, WeightsMayThawOrFreezeBeforeBackward) {
  for (const bool frozen_in_forward : {true, false}) {
    expect_same_either_way([&](Caller call) -> Tensors {
      const Tensor x = randn({4, 4}, trainable());
      const Tensor w = randn({4, 4}, trainable()).set_requires_grad(!frozen_in_forward);
      const Autocast scope(DType::f16);
      const Tensor loss = sum(call([w](const Tensor& t) { return tanh(linear(t, w * w)); }, x));
      w.set_requires_grad(frozen_in_forward);
      loss.backward();
      return {x.grad(), w.grad()};
    });
  }
}

TEST_P(Checkpoint, AnInputThatIsAlsoCapturedStaysOneTensor) {
  expect_same_either_way([](Caller call) {
    nn::MultiheadAttention attention(4, 2);
    attention.to(device());
    const Tensor x = randn({1, 3, 4}, trainable());
    return grad({sum(call([&attention, x](const Tensor& query) { return attention(query, x, x); }, x))}, {x});
  });
}

TEST_P(Checkpoint, AReplayThatDiffersIsAnError) {
  const Tensor x = parameter({1, 2});
  const Tensor bias = parameter({1, 1});
  const auto error_after = [&](const std::function<Tensor(const Tensor&)>& block,
                               const std::function<void()>& change) {
    const Tensor loss = autocast([&] { return sum(checkpoint(block, x)); }, {.dtype = DType::f16})();
    change();
    const RandomState random = random_state();
    const NoGrad guard;
    std::string message = error_of([&] { loss.backward(); });
    EXPECT_EQ(random_state(), random);
    EXPECT_FALSE(is_grad_enabled() || is_recomputing() || autocast_dtype(device()).has_value());
    return message;
  };
  const auto nothing = [] {};
  EXPECT_THAT(error_after(
                  [](const Tensor& t) {
                    return tanh(dropout(is_recomputing() ? cat({t, t}) : t));
                  },
                  nothing),
              HasSubstr("did not reproduce the f32 [2] tensor that tanh saved"));
  EXPECT_THAT(
      error_after([](const Tensor& t) { return tanh(is_recomputing() ? t.to(DType::f16) : t); }, nothing),
      HasSubstr("another shape, type or value"));
  EXPECT_THAT(error_after([](const Tensor& t) { return is_recomputing() ? t : tanh(t); }, nothing),
              HasSubstr("did not reproduce"));

  // No op saves the bias, or the FP32 weight behind a cast.
  const auto biased = [&](const Tensor& t) { return tanh(t + bias); };
  const auto weighted = [&](const Tensor& t) { return matmul(t, bias); };
  const auto write_bias = [&] { bias.detach().add_(1); };
  EXPECT_THAT(error_after(biased, write_bias), HasSubstr("written in place"));
  EXPECT_THAT(error_after(weighted, write_bias), HasSubstr("written in place"));
  EXPECT_THAT(error_after(biased, [&] { x.detach().add_(1); }), HasSubstr("written in place"));

  // Nor does any save a setting, a constant or a random position.
  double setting = 2;
  const std::vector<std::function<Tensor(const Tensor&)>> blocks{
      [&](const Tensor& t) { return tanh(t * setting); },
      [&](const Tensor& t) { return t * full({1}, setting, on()); },
      [&](const Tensor& t) { return t * data({static_cast<float>(setting)}); },
      [&](const Tensor& t) { return layer_norm(t, {2}, {}, {}, {.eps = setting}); },
      [&](const Tensor& t) {
        const Tensor row = unsqueeze(t, 1);
        return scaled_dot_product_attention(row, row, row, {.scale = setting});
      },
      [&](const Tensor& t) {
        if (!is_recomputing()) rand({1});
        return tanh(dropout(t));
      },
      [&](const Tensor& t) {
        if (!is_recomputing()) rand({1});
        return t * rand({2}, on());
      }};
  for (const auto& block : blocks)
    EXPECT_THAT(error_after(block, [&] { ++setting; }), HasSubstr("did not reproduce"));
  EXPECT_FALSE(x.grad().defined() || bias.grad().defined());
}

TEST_P(Checkpoint, ReplaysOnlyAsFarAsBackwardNeeds) {
  int started = 0;
  int finished = 0;
  const auto block = [&](const Tensor& t) {
    ++started;
    Tensor y = tanh(t) + 1;
    ++finished;
    return y;
  };
  (checkpoint(block, data({1})) * parameter({1})).backward();
  EXPECT_EQ(started, 1);
  checkpoint(block, parameter({1})).backward();
  EXPECT_EQ(started, 3);
  EXPECT_EQ(finished, 2);
}

TEST_P(Checkpoint, KeepsOnlyTheOutermostInput) {
  const Tensor x = ones({1000}, trainable());
  const std::size_t start = live_bytes();
  const auto inner = [](const Tensor& t) { return tanh(tanh(t)); };
  {
    const Tensor y =
        checkpoint([inner](const Tensor& t) { return checkpoint(inner, checkpoint(inner, exp(t))); }, x);
    EXPECT_EQ(live_bytes() - start, y.nbytes());
    y.backward(x.detach(), {.retain_graph = true});
    x.set_grad({});
    EXPECT_EQ(live_bytes() - start, y.nbytes());
  }
  EXPECT_EQ(live_bytes(), start);
}

TEST_P(Checkpoint, ACallableWithStateReplaysFromItsStart) {
  const Tensor x = parameter({1});
  checkpoint([factor = 1](const Tensor& t) mutable { return pow(t * ++factor, 2); }, x).backward();
  EXPECT_EQ(x.grad().item<float>(), 8);
}

TEST_P(Checkpoint, SavingMemoryChangesNoMatmul) {
  const Tensor a = randn({64, 64}, on());
  const Tensor before = matmul(a, a);
  const ScriptedMemory memory(device(), true);
  set_memory_limit(device(), GiB);
  nn::TransformerEncoderLayer layer(4, 2, {.dim_feedforward = 4});
  apply_gradient_checkpointing(layer.to(device()), 1);
  sum(layer(randn({1, 2, 4}, on()))).backward();
  EXPECT_TRUE(same_bits({matmul(a, a)}, {before}));
  EXPECT_TRUE(!allow_tf32() && deterministic());
}

}  // namespace
}  // namespace halftape
