#include "support/tensors.h"

namespace halftape {
namespace {

using RowOf = std::function<Tensor(const Tensor&, std::int64_t)>;

/// Ways to take the t-th row of a [length, 64] tensor.
std::vector<RowOf> ways_to_a_row() {
  return {
      [](const Tensor& x, std::int64_t t) { return select(x, 0, t); },
      [](const Tensor& x, std::int64_t t) { return select(transpose(x, 0, 1), 1, t); },
      [](const Tensor& x, std::int64_t t) { return slice(flatten(x), 0, 64 * t, 64 * t + 64); },
      [](const Tensor& x, std::int64_t t) { return select(slice(unsqueeze(x, 0), 2, 0, 64), 1, t); },
  };
}

Tensor sum_over_rows(const Tensor& x, const RowOf& row_of) {
  Tensor total = zeros({}, {.device = x.device()});
  for (std::int64_t t = 0; t < x.size(0); ++t) total = total + sum(row_of(x, t) * t);
  return total;
}

HT_DEVICE_SUITE(Views);

TEST_P(Views, ALoopOverSlicesTakesLinearWork) {
  for (const RowOf& row_of : ways_to_a_row()) {
    for (const bool of_leaf : {true, false}) {
      const auto cost_of = [&](std::int64_t length) {
        const auto step = [&] {
          const Tensor x = zeros({length, 64}, trainable());
          sum_over_rows(of_leaf ? x : x * 2, row_of).backward();
        };
        return dry_run(step, {.device = device()}).cost;
      };
      EXPECT_LT(cost_of(200), 10.5 * cost_of(20));
    }
  }
}

TEST_P(Views, AddToWhatTheBaseAlreadyHas) {
  const Tensor rows = expand(unsqueeze(arange(5, on()), 1), {5, 64});
  for (const RowOf& row_of : ways_to_a_row()) {
    const Tensor x = zeros({5, 64}, trainable());
    const auto loss = [&] {
      const Tensor y = x * 2;
      // The gradient of the last sum reaches `y` first, as one number that is broadcast.
      const Tensor slices = sum_over_rows(x, row_of) + sum_over_rows(y, row_of);
      return slices + sum(y);
    };
    for (int pass = 1; pass <= 2; ++pass) {
      loss().backward();
      EXPECT_TRUE(same_bits({x.grad()}, {pass * (3 * rows + 2)}));
    }
    EXPECT_TRUE(same_bits(grad({loss()}, {x}), {3 * rows + 2}));
  }
}

TEST_P(Views, LeaveASharedGradientAlone) {
  const Tensor x = zeros({3}, trainable());
  const Tensor other = zeros({3}, trainable());
  const Tensor seed = data({1, 2, 3});
  const Tensor y = x * 1;
  const Tensor z = other * 1;
  (select(y, 0, 0) + (y + z)).backward(seed);
  EXPECT_THAT(values_of(x.grad()), ElementsAre(7, 2, 3));
  EXPECT_THAT(values_of(other.grad()), ElementsAre(1, 2, 3));
  EXPECT_THAT(values_of(seed), ElementsAre(1, 2, 3));
}

TEST_P(Views, GetTheirOwnGradientWhenItIsWanted) {
  const Tensor x = zeros({2, 2}, trainable());
  const Tensor view = transpose(x, 0, 1);
  const Tensor loss = sum(select(view, 0, 1));
  const Tensors both = grad({loss}, {view, x});
  EXPECT_THAT(values_of(both[0]), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(values_of(both[1]), ElementsAre(0, 1, 0, 1));

  const auto hook = view.register_hook([](const Tensor& gradient) { return gradient * 3; });
  loss.backward();
  EXPECT_THAT(values_of(x.grad()), ElementsAre(0, 3, 0, 3));
}

TEST(Pieces, HaveTheSizesOfPyTorchs) {
  const auto sizes_of = [](const Tensors& pieces) {
    std::vector<std::int64_t> sizes;
    for (const Tensor& piece : pieces) sizes.push_back(piece.size(0));
    return sizes;
  };
  EXPECT_THAT(sizes_of(chunk(zeros({5}), 4)), ElementsAre(2, 2, 1));
  EXPECT_THAT(sizes_of(chunk(zeros({0}), 3)), ElementsAre(0, 0, 0));
  EXPECT_THAT(sizes_of(split(zeros({0}), 2)), ElementsAre(0));
  EXPECT_THAT(sizes_of(split(zeros({3}), 9)), ElementsAre(3));
  EXPECT_TRUE(unbind(zeros({0, 2})).empty());
}

template <class... Arguments>
concept VarTakes = requires(Tensor x, Arguments... arguments) {
  var(x, arguments...);
};
static_assert(VarTakes<int> && !VarTakes<bool> && !VarTakes<int, bool>);

TEST(Calls, TakeTheirShortForms) {
  EXPECT_THAT(values_of(flip(arange(3), 0)), ElementsAre(2, 1, 0));
  const Tensor image = zeros({1, 1, 2, 2});
  EXPECT_EQ(interpolate(image, {.size = {3, 5}}).shape(), (Shape{1, 1, 3, 5}));
  EXPECT_EQ(interpolate(image, {.scale_factor = {2, 1.5}}).shape(), (Shape{1, 1, 4, 3}));
}

TEST(Pieces, RefuseWhatDoesNotFit) {
  EXPECT_ERROR(split(zeros({3}), 0), "split: expected a positive size, got 0");
  EXPECT_ERROR(split(zeros({3}), {1, 1}), "add up to 3, got 2 in all");
  EXPECT_ERROR(split(zeros({3}), {4, -1}), "add up to 3, got 4 after 0");
  EXPECT_ERROR(chunk(zeros({3}), 0), "chunk: expected a positive number");
  EXPECT_ERROR(select(zeros({3}), 0, 3), "select: index 3 is out of range");
  EXPECT_ERROR(unbind(zeros({})), "unbind");
  EXPECT_ERROR(stack({zeros({2}), zeros({3})}), "stack: expected tensors of one shape, got [2] and [3]");
}

}  // namespace
}  // namespace halftape
