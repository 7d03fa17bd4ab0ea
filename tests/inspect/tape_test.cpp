#include <sstream>

#include "support/tensors.h"

namespace halftape {
namespace {

using ::testing::Not;

HT_DEVICE_SUITE(Inspection);

std::vector<std::string> ops_on(const Tape& tape) {
  std::vector<std::string> ops;
  for (const TapeEntry& entry : tape) ops.push_back(entry.op);
  return ops;
}

std::string table_of(const Tape& tape) { return (std::ostringstream() << tape).str(); }

Tensor two_gelus(const Tensor& x) { return gelu(gelu(x)); }

TEST(TapeTable, ListsOpsOldestFirstWithWhatTheySave) {
  const Tensor x = ones({2, 3}, {.requires_grad = true});
  const Tensor unrelated = exp(x);
  const Tensor loss = sum(checkpoint(two_gelus, x * 2).to(DType::f16) * x);
  EXPECT_EQ(table_of(Tape(loss, {.names = {{"x", x}}})),
            "#  op          name  inputs  result      saved       bytes  how\n"
            "0  leaf        x             f32 [2, 3]\n"
            "1  mul               0       f32 [2, 3]\n"
            "   checkpoint                            f32 [2, 3]   24 B  kept\n"
            "2  | gelu            1       f32 [2, 3]  f32 [2, 3]   24 B  kept\n"
            "3  | gelu            2       f32 [2, 3]  f32 [2, 3]   24 B  recomputed\n"
            "4  cast              3       f16 [2, 3]\n"
            "5  mul               4, 0    f32 [2, 3]  f16 [2, 3]   12 B  kept\n"
            "                                         f32 [2, 3]   24 B  kept\n"
            "6  sum               5       f32 []\n"
            "Saved, besides weights: 60 B kept, 24 B recomputed, 0 B offloaded");
}

TEST(TapeTable, IsEmptyForATensorThatIsNotOnIt) {
  const Tape tape(ones({2}));
  EXPECT_EQ(tape.size(), 0);
  EXPECT_ERROR(tape[0], "expected an index under 0");
  EXPECT_ERROR(Tape{Tensor()}, "undefined");
}

TEST_P(Inspection, KeptBytesAreWhatThePoolHolds) {
  nn::Sequential model{nn::TransformerEncoderLayer(8, 2, {.dim_feedforward = 16}),
                       nn::TransformerEncoderLayer(8, 2, {.dim_feedforward = 16})};
  model.to(device());
  std::vector<std::size_t> kept;
  for (const nn::SaveOption& option :
       {nn::SaveOption{}, {.policy = SavePolicy::cheap()}, {.parts = {"mlp"}}, {.checkpoint = true}}) {
    for (const int block : {0, 1}) model[block].set_save_option(option);
    const std::size_t before = live_bytes();
    const Tensor loss = sum(model(randn({2, 4, 8}, on())));
    kept.push_back(Tape(loss).bytes(Saving::kept));
    EXPECT_EQ(kept.back(), live_bytes() - before - loss.nbytes());
  }
  EXPECT_GT(kept[0], kept[1]);
  EXPECT_GT(kept[2], kept[3]);
}

TEST_P(Inspection, HoldsNoTensors) {
  const std::size_t before = live_bytes();
  const Tape tape(checkpoint(two_gelus, parameter({1, 2})));
  EXPECT_EQ(live_bytes(), before);
  EXPECT_THAT(ops_on(tape), ElementsAre("leaf", "gelu", "gelu"));
}

TEST(TapeEntries, NameParametersAndModules) {
  nn::Sequential model{nn::Linear(2, 2), nn::Sequential{nn::ReLU(), nn::Linear(2, 1, {.bias = false})}};
  std::vector<std::string> names;
  for (const TapeEntry& entry : Tape(model(ones({1, 2})), {.model = &model})) names.push_back(entry.name);
  EXPECT_THAT(names, ElementsAre("0.weight", "0.bias", "1.1.weight", "0", "1.0", "1.1"));
}

TEST(TapeEntries, MarkCasts) {
  const Tensor x = ones({2, 2}, {.requires_grad = true});
  const Autocast scope(DType::bf16);
  const Tape tape(matmul(x.to(DType::bf16), x));
  EXPECT_TRUE(tape[1].is_cast);
  EXPECT_EQ(tape[2].inputs[0].cast_to, std::nullopt);
  EXPECT_EQ(tape[2].inputs[1].cast_to, DType::bf16);
  EXPECT_THAT(table_of(tape), HasSubstr("1, 0 as bf16"));
  EXPECT_THAT(to_graphviz(tape), HasSubstr("n0 -> n2 [label=\" as bf16\""));
}

TEST(TapeEntries, MarkTheCastsOfEveryAutocastOp) {
  const auto leaf = [](const Shape& shape) { return ones(shape, {.requires_grad = true}); };
  const Autocast scope(DType::f16);
  for (const Tensor& result :
       {linear(leaf({1, 2}), leaf({2, 2}), leaf({2})),
        conv2d(leaf({1, 1, 2, 2}), leaf({1, 1, 1, 1}), leaf({1})),
        scaled_dot_product_attention(leaf({1, 1, 2, 2}), leaf({1, 1, 2, 2}), leaf({1, 1, 2, 2})),
        linear_cross_entropy(leaf({1, 2}), leaf({3, 2}), zeros({1}, {DType::i64}), {.bias = leaf({3})})}) {
    const Tape tape(result);
    ASSERT_EQ(tape[3].inputs.size(), 3);
    for (const TapeEntry::Input& input : tape[3].inputs) EXPECT_EQ(input.cast_to, DType::f16) << tape[3].op;
  }
}

TEST(TapeSegments, NestAndCountTheInnerInputAsRecomputed) {
  const Tensor captured = ones({4}, {.requires_grad = true});
  const auto outer = [=](const Tensor& x) { return checkpoint(two_gelus, x * captured); };
  const Tape tape(checkpoint(outer, ones({4}, {.requires_grad = true})));
  ASSERT_THAT(ops_on(tape), ElementsAre("leaf", "leaf", "mul", "gelu", "gelu"));
  ASSERT_EQ(tape.segments().size(), 2);
  EXPECT_EQ(tape[2].segment, 0);
  EXPECT_EQ(tape[4].segment, 1);
  EXPECT_EQ(tape.segments()[1].outer, 0);
  EXPECT_EQ(tape.segments()[0].inputs[0].how, Saving::kept);
  EXPECT_EQ(tape.segments()[1].inputs[0].how, Saving::recomputed);
  EXPECT_EQ(tape.bytes(Saving::kept), 32);
  EXPECT_EQ(tape.bytes(Saving::recomputed), 32);
  EXPECT_THAT(to_graphviz(tape),
              ::testing::ContainsRegex("cluster_0 [^}]*n2 [^}]*cluster_1 [^}]*n4 [^}]*\\}\n\\}"));
}

TEST(TapeSegments, RecomputeACachedCastOnceItsScopeHasEnded) {
  nn::Linear layer(2, 2);
  const Tensor x = ones({1, 2}, {DType::f16, Device::cpu(), true});
  const auto cast_weight = [](const Tensor& y) { return Tape(y)[3].saved[1].how; };
  Tensor y;
  {
    const Autocast scope(DType::f16);
    layer(x);
    y = checkpoint(layer, x);
    EXPECT_EQ(cast_weight(y), Saving::kept);
  }
  EXPECT_EQ(cast_weight(y), Saving::recomputed);
}

TEST(TapeEntries, ShowOffloadInADryRunWithNoGpu) {
  const DryRun dry;
  const SaveScope offloading({.offload = true});
  const Tape tape(exp(ones({256}, {.device = Device::cuda(), .requires_grad = true})));
  EXPECT_EQ(tape[1].saved[0].how, Saving::offloaded);
  EXPECT_EQ(tape.bytes(Saving::offloaded), 1024);
  EXPECT_EQ(tape.bytes(Saving::kept), 0);
}

TEST(TapeEntries, FollowBackward) {
  const Tensor y =
      checkpoint([](const Tensor& x) { return gelu(two_gelus(x)); }, ones({1}, {.requires_grad = true}));
  std::vector<Tape> tapes;
  with_backward_hook([&](const BackwardStep&) { tapes.emplace_back(y); }, [&] { y.backward(); })();
  ASSERT_EQ(tapes.size(), 3);
  EXPECT_TRUE(tapes[0][3].freed);
  EXPECT_FALSE(tapes[0][2].freed);
  EXPECT_TRUE(tapes[0][2].saved[0].restored);
  EXPECT_EQ(tapes[2].bytes(Saving::kept) + tapes[2].bytes(Saving::recomputed), 0);
}

TEST(TapeEntries, KeepAUsersNamesAsText) {
  const Tensor x = ones({1}, {.requires_grad = true});
  const Tape tape(exp(x), {.names = {{"a\"]\nb\\N&lt;", x}}});
  EXPECT_THAT(to_graphviz(tape), HasSubstr(R"(label="0: a\"] b\\N&amp;lt;\n)"));
  EXPECT_THAT(table_of(tape), Not(HasSubstr("\nb")));
}

TEST(TapeEntries, APictureCountsSharedMemoryOnce) {
  const Tensor y = exp(ones({4}, {.requires_grad = true}));
  const std::string picture = to_graphviz(Tape(y * y));
  EXPECT_THAT(picture, HasSubstr(R"(1: exp\nf32 [4]\nkept: f32 [4], 16 B")"));
  EXPECT_THAT(picture, HasSubstr(R"(kept: f32 [4], shared with op 1\nkept: f32 [4], shared with op 1")"));
  EXPECT_THAT(picture, HasSubstr(">keeps a tensor<"));
}

TEST(TapeEntries, WalkALongChain) {
  Tensor y = ones({1}, {.requires_grad = true});
  for (int i = 0; i < 50'000; ++i) y = y + 1;
  EXPECT_EQ(Tape(y).size(), 50'001);
}

}  // namespace
}  // namespace halftape
