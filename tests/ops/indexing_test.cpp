#include <omp.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "support/tensors.h"

// The ops of ops/indexing.h against plain loops, at sizes that take several chunks, tiles and pieces.

namespace halftape {
namespace {

using Numbers = std::vector<double>;

/// Whole numbers from 0 to `count` - 1, so that their sums are exact in any order.
Tensor drawn_below(std::int64_t count, const Shape& shape, const TensorOptions& options) {
  std::mt19937 engine(count + shape.numel());
  Numbers values(shape.numel());
  std::ranges::generate(values, [&] { return engine() % count; });
  return from_vector(values, shape, options);
}

/// For each element of `index`, the flat position that it names in a tensor of `shape`.
std::vector<std::int64_t> named_positions(const Shape& shape, int dim, const Tensor& index) {
  std::vector<std::int64_t> positions = index.to_vector<std::int64_t>();
  const Shape sizes = index.shape();
  for (std::int64_t i = 0; i < std::ssize(positions); ++i) {
    const std::int64_t target = std::exchange(positions[i], 0);
    std::int64_t rest = i;
    std::int64_t stride = 1;
    for (int d = shape.size() - 1; d >= 0; rest /= sizes[d], stride *= shape[d], --d)
      positions[i] += stride * (d == dim ? target : rest % sizes[d]);
  }
  return positions;
}

/// Calls `body` with the flat positions of each line along `dim`.
template <class Body>
void for_each_line(const Shape& shape, int dim, const Body& body) {
  const std::int64_t length = shape[dim];
  const std::int64_t inner = Shape(shape.begin() + dim + 1, shape.end()).numel();
  std::vector<std::int64_t> line(length);
  for (std::int64_t row = 0; row < shape.numel() / length; ++row) {
    for (std::int64_t i = 0; i < length; ++i) line[i] = (row / inner * length + i) * inner + row % inner;
    body(line);
  }
}

::testing::AssertionResult holds_numbers(const Tensor& actual, const Numbers& expected) {
  return same_bits({actual}, {from_vector(expected, actual.shape(), {actual.dtype()})});
}

void expect_gather_and_scatter(const Tensor& table, int dim, const Tensor& index) {
  SCOPED_TRACE(::testing::Message() << table.dtype() << table.shape() << " by " << index.shape());
  const Tensor items = drawn_below(3, index.shape(), {table.dtype(), table.device()});
  const Numbers terms = items.to_vector<double>();
  const Numbers before = table.to_vector<double>();
  Numbers sums = before;
  Numbers picked;
  for (const std::int64_t position : named_positions(table.shape(), dim, index)) {
    sums[position] += terms[picked.size()];
    picked.push_back(before[position]);
  }
  EXPECT_TRUE(holds_numbers(gather(table, dim, index), picked));
  EXPECT_TRUE(holds_numbers(scatter_add(table, dim, index, items), sums));
}

void expect_topk(const Tensor& x, std::int64_t k, int dim, bool largest) {
  SCOPED_TRACE(::testing::Message() << x.dtype() << x.shape() << ", k = " << k);
  const Numbers values = x.to_vector<double>();
  const TopkResult found = topk(x, k, dim, largest);
  const std::vector<std::int64_t> positions = named_positions(x.shape(), dim, found.indices);
  std::vector<std::int64_t> expected;
  for_each_line(x.shape(), dim, [&](std::vector<std::int64_t> line) {
    std::ranges::stable_sort(line, {}, [&](std::int64_t i) { return largest ? -values[i] : values[i]; });
    expected.insert(expected.end(), line.begin(), line.begin() + k);
  });
  std::vector<std::int64_t> actual;
  for_each_line(found.indices.shape(), dim, [&](const std::vector<std::int64_t>& line) {
    for (const std::int64_t i : line) actual.push_back(positions[i]);
  });
  EXPECT_EQ(actual, expected);
  EXPECT_TRUE(same_bits({found.values}, {gather(x, dim, found.indices)}));
}

/// Each op that adds, on inexact numbers, forward and backward.
Tensors inexact_sums(Device device) {
  const auto leaf = [&](const Shape& shape) {
    return wave(shape, 1).to(DType::f32).to(device).set_requires_grad();
  };
  const Tensor nodes = leaf({50, 24});
  const Tensor row = leaf({5000});
  const Tensor edges = drawn_below(50, {3000}, {DType::i32, device});
  const Tensor messages = index_select(nodes, 0, edges) * leaf({3000, 1});
  const Tensor summed = scatter_add(nodes, 0, expand(unsqueeze(edges, 1), messages.shape()), messages);
  const Tensor top = topk(cumsum(row, 0), 70).values;
  (sum(tril(flip(roll(summed, 3), {0})) * nodes) + sum(top * top) + sum(one_hot(edges, 50))).backward();
  return {summed.detach(), top.detach(), nodes.grad(), row.grad()};
}

HT_DEVICE_SUITE(Indexing);

TEST_P(Indexing, GathersAndScattersRows) {
  for (const std::int64_t width : {3, 24, 261}) {
    const Tensor edges = drawn_below(37, {width < 100 ? 4200 : 131, 1}, on(DType::i64));
    expect_gather_and_scatter(drawn_below(9, {37, width}, on()), 0, expand(edges, {-1, width}));
  }
  for (const DType dtype : {DType::boolean, DType::u8, DType::i32, DType::i64, DType::f16, DType::bf16}) {
    const Tensor unaligned = slice(drawn_below(9, {2, 5, 9}, on(dtype)), 2, 1, 9);
    expect_gather_and_scatter(unaligned, 1, expand(drawn_below(5, {2, 70, 1}, on(DType::u8)), {2, 70, 8}));
    expect_gather_and_scatter(unaligned, 2, expand(drawn_below(8, {67}, on(DType::i32)), {2, 4, 67}));
  }
}

TEST_P(Indexing, GathersAndScattersElements) {
  for (const std::int64_t bins : {1, 7, 3001})
    expect_gather_and_scatter(drawn_below(9, {bins}, on()), 0, drawn_below(bins, {8300}, on(DType::i64)));
  const Tensor table = transpose(drawn_below(9, {19, 11, 3}, on()), 0, 2);
  expect_gather_and_scatter(table, 1, drawn_below(11, {2, 129, 18}, on(DType::i64)));
  expect_gather_and_scatter(table, 2, transpose(drawn_below(19, {3, 5, 11}, on(DType::i64)), 1, 2));
  expect_gather_and_scatter(table, 0, expand(drawn_below(3, {11, 19}, on(DType::i64)), {65, 11, 19}));
}

TEST_P(Indexing, RoundsHalfSumsOnce) {
  const Tensor first = zeros({1000}, on(DType::i64));
  const Tensor terms = ones({1000}, on(DType::bf16));
  const Tensor x = parameter({0, 0}, DType::bf16);
  EXPECT_THAT(values_of(scatter_add(x, 0, first, terms)), ElementsAre(1000, 0));
  index_select(x, 0, first).backward(terms);
  EXPECT_THAT(values_of(x.grad()), ElementsAre(1000, 0));
  EXPECT_EQ(values_of(cumsum(terms, 0)).back(), 1000);
  const Autocast scope(DType::bf16);
  EXPECT_EQ(cumsum(terms, 0).dtype(), DType::f32);
}

TEST_P(Indexing, TopkIsTheStartOfAStableSort) {
  const Tensor wide = drawn_below(500, {2, 6200}, on()) - 250;
  for (const std::int64_t k : {1, 50, 2100, 6200}) expect_topk(wide, k, 1, k != 2100);
  expect_topk(arange(4097, on()), 33, 0, true);
  expect_topk((drawn_below(99, {2100, 2}, on(DType::i64)) - 50) * (std::int64_t{1} << 33), 70, 0, true);
  for (const DType dtype : {DType::u8, DType::i32, DType::bf16}) {
    expect_topk(drawn_below(9, {301, 7}, on(dtype)) - 3, 2, 1, true);
    expect_topk(drawn_below(9, {2, 33, 3}, on(dtype)) - 3, 33, 1, false);
  }
}

TEST_P(Indexing, TopkPutsNanAboveEveryNumber) {
  const Tensor x = data({-0.0F, inf, not_a_number, -inf, 0, -not_a_number, -0.0F});
  EXPECT_THAT(values_of(topk(x, 7).indices), ElementsAre(2, 5, 1, 0, 4, 6, 3));
  EXPECT_THAT(values_of(topk(x, 7, 0, false).indices), ElementsAre(3, 0, 4, 6, 1, 2, 5));
}

TEST_P(Indexing, CumsumRunsBothWaysAcrossPieces) {
  const std::vector<std::pair<Shape, int>> cases{
      {{2, 6301}, 1}, {{70, 131}, 1}, {{4200, 2}, 0}, {{2, 133, 9}, 1}};
  for (const auto& [shape, dim] : cases) {
    const Tensor x = drawn_below(5, shape, on()).set_requires_grad();
    Numbers forwards = x.to_vector<double>();
    Numbers backwards = forwards;
    for_each_line(shape, dim, [&](const std::vector<std::int64_t>& line) {
      for (std::size_t i = 1; i < line.size(); ++i) forwards[line[i]] += forwards[line[i - 1]];
      for (std::size_t i = line.size() - 1; i > 0; --i) backwards[line[i - 1]] += backwards[line[i]];
    });
    const Tensor sums = cumsum(x, dim);
    sums.backward(x.detach());
    EXPECT_TRUE(holds_numbers(sums, forwards)) << shape;
    EXPECT_TRUE(holds_numbers(x.grad(), backwards)) << shape;
    EXPECT_TRUE(holds_numbers(cumsum(x.to(DType::u8), dim), forwards)) << shape;
  }
}

TEST_P(Indexing, CumsumMeetsInfinityOnlyFromItsPlaceOn) {
  Floats terms(200, 1);
  terms[70] = inf;
  Floats sums(200, inf);
  std::iota(sums.begin(), sums.begin() + 70, 1);
  EXPECT_EQ(values_of(cumsum(data(terms), 0)), sums);
}

TEST_P(Indexing, FlipsAndRollsAsIndicesWould) {
  for (const DType dtype : {DType::u8, DType::i64, DType::bf16, DType::f32}) {
    const Tensor x = drawn_below(200, {5, 3, 136}, on(dtype));
    for (const int dim : {0, 2}) {
      const std::int64_t size = x.size(dim);
      const Tensor up = arange(size, on(DType::i64));
      EXPECT_TRUE(same_bits({flip(x, {dim})}, {index_select(x, dim, size - 1 - up)}));
      EXPECT_TRUE(
          same_bits({roll(x, 2 - 3 * size, dim)}, {index_select(x, dim, where(up < 2, up + size, up) - 2)}));
    }
  }
}

TEST_P(Indexing, TrianglesDropNanAndInfinity) {
  const Tensor rows = unsqueeze(arange(7, on(DType::i64)), 1);
  const Tensor diagonals = arange(13, on(DType::i64)) - rows;
  const Tensor x =
      where(drawn_below(2, {2, 7, 13}, on(DType::boolean)), inf, not_a_number).set_requires_grad();
  for (const std::int64_t diagonal : {INT64_MIN, -7L, -2L, 0L, 5L, 12L, INT64_MAX}) {
    EXPECT_TRUE(same_bits({tril(x, diagonal)}, {where(diagonals <= diagonal, x, 0)})) << diagonal;
    EXPECT_TRUE(same_bits({triu(x, diagonal)}, {where(diagonals >= diagonal, x, 0)})) << diagonal;
  }
  triu(x).backward(x.detach());
  EXPECT_TRUE(same_bits({x.grad()}, {triu(x)}));
}

TEST_P(Indexing, RearrangementsPassOnARecipe) {
  const Tensor x = wave({4, 5}, 0).to(DType::f32).to(device()).set_requires_grad();
  const auto gradient_by = [&](const SavePolicy& policy, Saving expected) {
    const SaveScope scope(policy);
    const Tensor y = tril(roll(flip(gelu(x), {1}), 3), 1) * x;
    const Tape tape(y);
    EXPECT_EQ(tape[tape.size() - 1].saved[0].how, expected);
    return grad({sum(y)}, {x});
  };
  EXPECT_TRUE(same_bits(gradient_by({.recompute_activations = true}, Saving::recomputed),
                        gradient_by({.recompute_activations = false}, Saving::kept)));
}

TEST_P(Indexing, MaskedFillKeepsTheType) {
  const Tensor mask = data({1, 0}, DType::boolean);
  EXPECT_TRUE(same_bits({masked_fill(indices({5, 6}), mask, -2.7)}, {indices({-2, 6})}));
  EXPECT_TRUE(same_bits({masked_fill(data({5, 6}, DType::f16), mask, -inf)}, {data({-inf, 6}, DType::f16)}));
  EXPECT_TRUE(same_bits({masked_fill(indices({5, 6}), mask, ones({}, on()))}, {indices({1, 6})}));
  EXPECT_EQ(masked_fill(indices({5, 6}), mask, INT64_MAX).to_vector<std::int64_t>()[0], INT64_MAX);
  EXPECT_ERROR(masked_fill(data({5, 6}, DType::f16), mask, -1e9), "a value that f16 can hold, got -1e+09");
  EXPECT_ERROR(masked_fill(indices({5, 6}), mask, inf), "a value that i64 can hold, got inf");
}

TEST_P(Indexing, TakesEmptyTensors) {
  const Tensor x = ones({0, 3}, trainable());
  const Tensor none = zeros({0, 3}, on(DType::i64));
  for (const Tensor& y : {gather(x, 0, none), scatter_add(x, 1, none, x), index_select(x, 0, indices({})),
                          index_select(x, 1, indices({2, 2, 0})), topk(x, 0, 0).values, topk(x, 3).values,
                          cumsum(x, 0), roll(x, 1), roll(x, 1, 0), flip(x, {0, 1}), tril(x)}) {
    EXPECT_EQ(y.shape(), x.shape());
    sum(y).backward();
  }
  EXPECT_EQ(x.grad().shape(), x.shape());
  EXPECT_EQ(one_hot(none, 2).shape(), Shape({0, 3, 2}));
}

TEST_P(Indexing, ReportsAnIndexOutOfRange) {
  const Tensor x = data({1, 2, 3});
  for (const std::int64_t bad : {-1L, 3L, 1L << 32, INT64_MIN}) {
    const std::string named = ": index " + std::to_string(bad);
    for (const std::size_t count : {2, 200}) {
      std::vector<std::int64_t> values(count, 1);
      values[count / 2] = bad;
      const Tensor index = indices(values);
      EXPECT_ERROR(values_of(gather(x, 0, index)), "gather" + named + " is outside a dimension of size 3");
      EXPECT_ERROR(values_of(index_select(x, 0, index)), "index_select" + named);
      EXPECT_ERROR(values_of(scatter_add(x, 0, index, ones(index.shape(), on()))), "scatter_add" + named);
      EXPECT_ERROR(values_of(one_hot(index, 3)), "one_hot" + named + " is not one of the 3 classes");
    }
  }
  const Tensor index = zeros({70}, on(DType::i64));
  EXPECT_ERROR(values_of(gather(data({}), 0, index)), "index 0 is outside a dimension of size 0");
  EXPECT_ERROR(scatter_add(data({}), 0, index, ones({70}, on())); synchronize(device()), "of size 0");
}

TEST_P(Indexing, DryRunsAreExact) {
  const Tensor x = ones({3, 4200}, trainable());
  const Tensor index = drawn_below(3, {4200}, on(DType::i32));
  const Step step = [&] {
    const Tensor picked = index_select(cumsum(tril(flip(x, {1})), 1), 1, index);
    sum(topk(scatter_add(x, 1, expand(index, x.shape()), picked), 9).values).backward();
    x.set_grad({});
  };
  const DryRunReport report = dry_run(step, {.device = device()});
  reset_peak_memory(device());
  step();
  EXPECT_EQ(report.peak_bytes, memory_stats(device()).peak_bytes);
}

TEST(IndexingOnTheCpu, GivesTheSameBitsOnAnyNumberOfThreads) {
  const int original = omp_get_max_threads();
  omp_set_num_threads(1);
  const Tensors alone = inexact_sums(Device::cpu());
  omp_set_num_threads(3);
  EXPECT_TRUE(same_bits(inexact_sums(Device::cpu()), alone));
  omp_set_num_threads(original);
}

HT_CUDA_SUITE(IndexingOnCuda);

TEST_P(IndexingOnCuda, RepeatsItsBitsAndAgreesWithTheCpu) {
  const Tensors first = inexact_sums(device());
  EXPECT_TRUE(same_bits(inexact_sums(device()), first));
  const Tensors expected = inexact_sums(Device::cpu());
  for (const int i : {0, 1, 2}) EXPECT_TRUE(close_to(first[i], expected[i], tolerance_of(DType::f32))) << i;
}

TEST(IndexingArguments, AreChecked) {
  const Tensor x = ones({2, 3});
  const Tensor index = zeros({3, 3}, {DType::i64});
  const Tensor mask = x > 0;
  EXPECT_ERROR(gather(x, 0, x), "gather: expected indices of type i64, i32 or u8, got f32");
  EXPECT_ERROR(gather(x, 2, index), "gather: dimension 2 is out of range for 2 dimensions");
  EXPECT_ERROR(gather(x, 1, index), "rank of [2, 3] and no larger outside dimension 1, got [3, 3]");
  EXPECT_ERROR(gather(x, 0, flatten(index)), "rank of [2, 3] and no larger outside dimension 0, got [9]");
  EXPECT_ERROR(scatter_add(x, 0, index, x), "rank of the source [2, 3] and no larger, got [3, 3]");
  EXPECT_ERROR(index_select(x, 0, index), "index_select: expected a vector of indices, got [3, 3]");
  EXPECT_ERROR(index_select(ones({}), 0, flatten(index)), "index_select: expected one index");
  EXPECT_ERROR(one_hot(index, -1), "one_hot: expected a positive number of classes, got -1");
  EXPECT_ERROR(topk(x, 4), "topk: expected a k from 0 to 3 for dimension 1 of [2, 3], got 4");
  EXPECT_ERROR(masked_fill(x, x, 0), "masked_fill: expected a boolean mask, got f32");
  EXPECT_ERROR(masked_fill(x, index > 0, 0), "masked_fill: shapes [2, 3] and [3, 3] do not broadcast");
  EXPECT_ERROR(masked_fill(x, mask, x), "masked_fill: expected a value with no dimensions, got [2, 3]");
  EXPECT_ERROR(cumsum(x, -3), "cumsum: dimension -3 is out of range");
  EXPECT_ERROR(roll(x, {1, 2}, {0}), "roll: expected a shift for each of the dimensions [0], got [1, 2]");
  EXPECT_ERROR(flip(x, {1, -1}), "flip: dimension 1 appears twice in [1, -1]");
  EXPECT_ERROR(triu(ones({3})), "triu: expected at least 2 dimensions, got [3]");
}

}  // namespace
}  // namespace halftape
