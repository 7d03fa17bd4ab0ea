#include "support/tensors.h"

namespace halftape {
namespace {

HT_DEVICE_SUITE(Handles);

TEST_P(Handles, ViewsShareStorage) {
  const Tensor base = reshape(arange(24, on()), {2, 3, 4});
  const Tensor view = reshape(slice(transpose(base, 0, 2), 0, 2, 100), {1, 2, 3, 2});
  EXPECT_EQ(view.data_ptr(), static_cast<float*>(base.data_ptr()) + 2);
  EXPECT_FALSE(view.is_contiguous());
  view.fill_(-1);
  EXPECT_THAT(values_of(slice(reshape(base, {-1}), 0, 0, 6)), ElementsAre(0, 1, -1, -1, 4, 5));
}

TEST(Shapes, RefuseAPositionThatTheyDoNotHave) {
  EXPECT_ERROR(Shape{1}.insert(-1, 2), "index -1 is out of range");
  EXPECT_ERROR(Shape{1}.insert(2, 2), "index 2 is out of range");
  EXPECT_ERROR(Shape().erase(0), "index 0 is out of range");
}

TEST_P(Handles, ReshapeKeepsRowMajorOrderWhateverTheStrides) {
  const Tensor base = reshape(arange(48, on()), {2, 4, 6});
  for (const Tensor& view :
       {slice(base, 2, 0, 6, 2), slice(base, 1, 0, 2), slice(base, 2, 1, 4),
        permute(slice(base, 0, 0, 1), {2, 0, 1}), expand(slice(slice(base, 0, 0, 1), 1, 0, 1), {2, 2, 6})}) {
    for (const Shape& shape : {Shape{24}, {4, 6}, {6, 4}, {8, 3}, {2, 12}, {2, 1, 2, 2, 3}, {3, 2, 4, 1}}) {
      EXPECT_EQ(values_of(reshape(view, shape)), values_of(view)) << view.strides() << " to " << shape;
    }
  }
}

TEST_P(Handles, InPlaceWritesSurviveOverlap) {
  const Tensor x = reshape(data({1, 2, 3, 4}), {2, 2});
  x.add_(transpose(x, 0, 1)).sub_(1).mul_(data({1, 10})).div_(2);
  EXPECT_THAT(values_of(x), ElementsAre(0.5, 20, 2, 35));
  x.copy_(from_vector({7, 8}, {2}));
  EXPECT_THAT(values_of(x), ElementsAre(7, 8, 7, 8));
  const Tensor row = data({1, 2, 3, 4});
  from_blob(slice(row, 0, 1, 4).data_ptr(), {3}, {.device = device()}).add_(slice(row, 0, 0, 3));
  EXPECT_THAT(values_of(row), ElementsAre(1, 3, 5, 7));
  EXPECT_ERROR(expand(data({1}), {3}).fill_(0), "expanded");
  EXPECT_EQ(expand(zeros({0, 1}), {0, 3}).fill_(0).numel(), 0);  // No element is written twice.
  EXPECT_ERROR(indices({1}).mul_(0.5), "cannot be written to a i64");
  EXPECT_ERROR(parameter({1}).add_(1), "NoGrad");
  EXPECT_ERROR(x.copy_(parameter({1})), "NoGrad");
}

TEST_P(Handles, BlobsAreWrappedAndReleasedOnce) {
  const Tensor owner = arange(6, on());
  int released = 0;
  {
    Tensor blob =
        from_blob(owner.data_ptr(), {3, 2},
                  {.device = device(), .strides = Strides{1, 3}, .deleter = [&](void*) { ++released; }});
    blob = slice(blob, 0, 1, 3);
    EXPECT_THAT(values_of(blob * 2), ElementsAre(2, 8, 4, 10));
    EXPECT_EQ(released, 0);
  }
  EXPECT_EQ(released, 1);
}

TEST_P(Handles, MoveBetweenDevicesWithTheirGradient) {
  const Tensor x = from_vector({1.0, 2.0}, {2}, {.requires_grad = true});
  sum(pow(x.to(device()), 2).to(Device::cpu())).backward();
  EXPECT_EQ(x.grad().device(), Device::cpu());
  EXPECT_THAT(values_of(x.grad()), ElementsAre(2, 4));
  if (device().is_cpu()) return;
  EXPECT_ERROR(x + data({1, 2}), "got cpu and cuda:0");
  EXPECT_ERROR(zeros({1}, on(DType::f64)), "CPU only");
}

TEST(Tensor, LiteralsTakePyTorchsTypes) {
  EXPECT_EQ(from_vector({1.0, 2.0}, {2}).dtype(), DType::f32);
  EXPECT_EQ(from_vector({1, 2}, {2}).dtype(), DType::i64);
  EXPECT_EQ(from_vector(std::vector<double>{1}, {1}).dtype(), DType::f64);
  EXPECT_EQ(full({}, true).dtype(), DType::boolean);
  EXPECT_EQ(from_vector(std::vector<Half>{{0x3C00}}, {}).item<float>(), 1);
  EXPECT_EQ(::testing::PrintToString(from_vector({1.5, 2.0}, {1, 2})), "f32 [1, 2] on cpu {1.5, 2}");
}

TEST(Tensor, ReadsAsInPyTorch) {
  const Tensor x = ones({2, 3});
  EXPECT_EQ(x.shape()[-1], 3);
  EXPECT_ERROR(x.shape()[2], "out of range for [2, 3]");
  EXPECT_EQ(sum(x, {}).item<float>(), 6);
  EXPECT_EQ(mean(x, {}, true).shape(), (Shape{1, 1}));
  const Tensor i = arange(4);
  EXPECT_THAT((((i > 0) & (!(i > 1))) | (i == 3)).to_vector<bool>(), ElementsAre(false, true, false, true));
  const auto doubled = no_grad([](const Tensor& t) { return t * 2; });
  EXPECT_THAT(values_of(doubled(x)), Each(2));
}

TEST(Tensor, WithNoDimensionsItTakesDimensionsZeroAndMinusOne) {
  const Tensor x = full({}, 3.0, {.requires_grad = true});
  for (const int dim : {0, -1}) {
    const Tensors results{squeeze(x, dim), transpose(x, 0, dim), softmax(x, dim), log_softmax(x, dim)};
    EXPECT_TRUE(same_bits(results, {full({}, 3.0), full({}, 3.0), ones({}), zeros({})}));
    EXPECT_TRUE(same_bits(grad(results, {x}), {full({}, 2.0)}));
  }
  EXPECT_ERROR(squeeze(x, 1), "squeeze: dimension 1");
  EXPECT_ERROR(transpose(x, 0, -2), "transpose: dimension -2");
  EXPECT_ERROR(softmax(x, 1), "softmax: dimension 1");
}

TEST(Tensor, TheSumFromAddLayerNormDoesNotDependOnItsWeight) {
  const Tensor frozen = arange(2, {DType::f32});
  const Tensor trained = ones({2}, {.requires_grad = true});
  const AddLayerNormResult result = add_layer_norm(frozen, frozen, {2}, trained, trained);
  EXPECT_FALSE(result.sum.requires_grad());
  EXPECT_TRUE(result.normalized.requires_grad());
  EXPECT_TRUE(add_layer_norm(frozen, trained, {2}).sum.requires_grad());
  EXPECT_TRUE(add_layer_norm(trained, frozen, {2}).sum.requires_grad());
}

TEST(Tensor, ErrorsNameTheOpAndWhatItGot) {
  const Tensor x = zeros({2, 3});
  const Tensor ids = zeros({2}, {DType::i64});
  EXPECT_ERROR(x + zeros({4}), "add: shapes [2, 3] and [4]");
  EXPECT_ERROR(x + Tensor(), "undefined");
  EXPECT_ERROR(x.item<float>(), "item: expected one element, got shape [2, 3]");
  EXPECT_ERROR(from_vector({1, 2}, {3}), "takes 3 values, got 2");
  EXPECT_ERROR(zeros({2, -1}), "negative size");
  EXPECT_ERROR(zeros({1, 1, 1, 1, 1, 1, 1, 1, 1}), "at most 8");
  EXPECT_ERROR(reshape(x, {4, -1}), "reshape: [2, 3] has 6 elements");
  EXPECT_ERROR(transpose(x, 0, 2), "transpose: dimension 2");
  EXPECT_ERROR(permute(x, {0, 0}), "permute: expected each dimension");
  EXPECT_ERROR(sum(x, {0, -2}), "appears twice");
  EXPECT_ERROR(cat({x, zeros({2, 2})}), "cat: shapes may differ only in dimension 0");
  EXPECT_ERROR(linear(x, zeros({4, 2})), "got [2, 3] and [4, 2]");
  EXPECT_ERROR(linear(x, zeros({4, 3}, {DType::f16})), "got f32 and f16");
  EXPECT_ERROR(layer_norm(x, {2}), "ends in [2]");
  EXPECT_ERROR(embedding(x, x), "expected indices");
  EXPECT_ERROR(cross_entropy(x, reshape(ids, {1, 2})), "got targets [1, 2]");
  EXPECT_ERROR(mse_loss(x, zeros({3})), "equal shapes");
  EXPECT_ERROR(dropout(x, 1.5), "from 0 to 1");
  EXPECT_ERROR(mean(ids), "mean: expected a floating type");
  EXPECT_ERROR(scaled_dot_product_attention(x, x, x, {.attn_mask = zeros({3})}), "broadcasts to [2, 2]");
  EXPECT_ERROR(scaled_dot_product_attention(x, x, x, {.attn_mask = zeros({2}).set_requires_grad()}),
               "detach");
}

}  // namespace
}  // namespace halftape
