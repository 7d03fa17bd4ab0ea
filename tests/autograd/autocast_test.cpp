#include <map>
#include <thread>

#include "support/tensors.h"

namespace halftape {
namespace {

HT_DEVICE_SUITE(Autocasting);

TEST_P(Autocasting, FollowsPyTorchsPolicy) {
  const Tensor full = ones({2, 2}, on());
  const Tensor half = full.to(DType::f16);
  const Tensor ids = indices({0, 1});
  const Autocast scope(DType::f16);
  for (const Tensor& y :
       {matmul(full, half), linear(full, full), scaled_dot_product_attention(full, full, half), mean(half),
        sqrt(half), max(half), gelu(half), relu(half), tanh(half), sigmoid(half), dropout(half), half / half,
        embedding(ids, half), softmax(half, 1, DType::f16), sum(half, DType::f16)}) {
    EXPECT_EQ(y.dtype(), DType::f16) << y;
  }
  for (const Tensor& y : {layer_norm(half, {2}), exp(half), log(half), pow(half, 2), softmax(half, 1),
                          log_softmax(half, 1), sum(half), cross_entropy(half, ids), mse_loss(half, half),
                          half + full, cat({half, full}), embedding(ids, full)}) {
    EXPECT_EQ(y.dtype(), DType::f32) << y;
  }
  EXPECT_EQ(sum(ids).dtype(), DType::i64);
  EXPECT_EQ(matmul(wave({2}, 0), wave({2}, 0)).dtype(), DType::f64);
}

TEST_P(Autocasting, CoversAllDevicesOrAList) {
  const Device other = Device::cuda(5);
  const DType usual = device_properties(device()).supports_bf16 ? DType::bf16 : DType::f16;
  EXPECT_EQ(default_dtype(true, device()), usual);
  EXPECT_EQ(default_dtype(false), DType::f32);
  EXPECT_EQ(autocast([] { return autocast_dtype(device()); })(), usual);
  const Autocast listed({.dtype = DType::f16, .devices = {other}});
  EXPECT_EQ(autocast_dtype(device()), std::nullopt);
  EXPECT_EQ(autocast_dtype(other), DType::f16);
  EXPECT_ERROR(const Autocast wrong(DType::f32), "expected f16 or bf16");
}

TEST_P(Autocasting, ACastCachedUnderNoGradStillLinksToItsWeight) {
  const Tensor x = full({1, 1}, 2.0, on());
  const Tensor w = ones({1, 1}, trainable());
  const Autocast scope(DType::bf16);
  no_grad(matmul)(x, w);
  matmul(x, w).backward();
  EXPECT_EQ(w.grad().dtype(), DType::f32);
  EXPECT_EQ(w.grad().item<float>(), 2);
}

TEST_P(Autocasting, TheCacheFollowsEveryChangeOfAWeight) {
  const Tensor x = ones({1, 1}, on());
  Tensor w = ones({1, 1}, trainable());
  const Autocast scope(DType::bf16);
  matmul(x, w).backward();
  optim::SGD({w}, {.lr = 0.5}).step();
  EXPECT_EQ(matmul(x, w).item<float>(), 0.5);
  w.detach().copy_(full({1, 1}, 3.0));
  EXPECT_EQ(matmul(x, w).item<float>(), 3);
  from_blob(w.data_ptr(), {1}, {.device = device()}).fill_(4);
  w.mark_modified();
  EXPECT_EQ(matmul(x, w).item<float>(), 4);

  const Tensor memory = ones({1, 1}, on());
  for (const float value : {5.0f, 6.0f}) {
    w = {};
    w = from_blob(memory.fill_(value).data_ptr(), {1, 1}, {.device = device()}).set_requires_grad();
    EXPECT_EQ(matmul(x, w).item<float>(), value);
  }
}

TEST_P(Autocasting, NestedScopesEachGetTheirOwnCast) {
  const Tensor x = ones({1, 1}, on());
  const Tensor w = full({1, 1}, 1 + 0x1p-10, trainable());
  const auto product = [&] {
    const Tensor y = matmul(x, w);
    return std::pair(y.dtype(), y.item<float>());
  };
  const Autocast outer(DType::bf16);
  EXPECT_EQ(product(), std::pair(DType::bf16, 1.0f));
  const Autocast middle(DType::f16);
  EXPECT_EQ(product(), std::pair(DType::f16, 1.0009765625f));
  const Autocast inner({.enabled = false});
  EXPECT_EQ(product(), std::pair(DType::f32, 1.0009765625f));
}

TEST_P(Autocasting, OneCastButAnFp32Gradient) {
  const Tensor x = ones({1, 1}, on(DType::bf16));
  const Tensor w = ones({1, 1}, trainable());
  const auto cast_bytes = [start = memory_stats(device()).live[MemoryCategory::weights]] {
    return memory_stats(device()).live[MemoryCategory::weights] - start;
  };
  for (const bool cache : {true, false}) {
    Tensors uses;
    {
      const Autocast scope({.dtype = DType::bf16, .cache = cache});
      const Tensor input = x.detach().set_requires_grad();  // So that each use saves its cast of w.
      for (int i = 0; i < 1000; ++i) uses.push_back(autocast(matmul)(input, w));
      EXPECT_EQ(cast_bytes(), cache ? 2U : 2000U);
    }
    w.set_grad({});
    sum(cat(uses)).backward();
    EXPECT_EQ(w.grad().item<float>(), 1000);
    EXPECT_EQ(cast_bytes(), 0U);
  }
}

TEST_P(Autocasting, ScopesUnwindAndBelongToOneThread) {
  const auto state = [] {
    return std::tuple(is_grad_enabled(), autocast_dtype(device()), autocast_dtype(Device::cuda(3)));
  };
  const auto initial = state();
  std::function<void(int)> descend = autocast(
      [&](int depth) {
        const GradMode mode(depth % 2 == 0);
        const Autocast scope({.dtype = depth % 2 == 0 ? DType::f16 : DType::bf16,
                              .enabled = depth != 1,
                              .devices = {device()}});
        const auto here = state();
        std::thread([&] { EXPECT_EQ(state(), initial); }).join();
        if (depth < 3) {
          EXPECT_THROW(descend(depth + 1), Error);
        }
        EXPECT_EQ(state(), here);
        throw Error("leaving");
      },
      {.dtype = DType::f16});
  EXPECT_THROW(descend(0), Error);
  EXPECT_EQ(state(), initial);
}

TEST_P(Autocasting, OnlyFloatingTensorsOfABatchAreConverted) {
  const Tensor x = parameter({1.5});
  using Nested = std::map<std::string, std::tuple<int, std::optional<Tensor>, Tensors>>;
  const Nested batch{{"a", {7, x, {indices({50257}), data({1}) > 0, Tensor()}}}, {"b", {}}};
  {
    auto scope = autocast_tensors(batch, {.dtype = DType::f16});
    EXPECT_EQ(autocast_dtype(device()), DType::f16);
    const auto& [number, half, others] = scope->at("a");
    EXPECT_EQ(number, 7);
    EXPECT_EQ(half->dtype(), DType::f16);
    EXPECT_TRUE(same_bits(others, std::get<2>(batch.at("a"))));
    EXPECT_EQ(others[0].item<int>(), 50257);
    (*half * 2).backward();

    auto disabled = autocast_tensors(*half, {.enabled = false});
    EXPECT_EQ(disabled->dtype(), DType::f32);
    EXPECT_EQ(autocast_dtype(device()), std::nullopt);
  }
  EXPECT_TRUE(same_bits({x.grad()}, {data({2})}));
}

TEST_P(Autocasting, AutocastTensorsWrapsACallable) {
  auto wrapped = autocast_tensors(
      [](const Tensors& list, int& calls) {
        ++calls;
        return std::tuple(list[0].dtype(), list[0].device(), autocast_dtype(device()),
                          autocast_dtype(Device::cuda(5)));
      },
      {.dtype = DType::bf16, .device = device(), .cache = false});
  int calls = 0;
  EXPECT_EQ(wrapped(Tensors{ones({1})}, calls),
            std::tuple(DType::bf16, device(), DType::bf16, std::optional<DType>()));
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(autocast_dtype(device()), std::nullopt);
}

}  // namespace
}  // namespace halftape
