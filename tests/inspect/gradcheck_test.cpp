#include "support/tensors.h"

namespace halftape {
namespace {

HT_DEVICE_SUITE(Gradchecks);

/// x squared, with whatever backward one likes.
Function square_with(const std::function<Tensor(const Tensor& gradient, const Tensor& x)>& slope) {
  return {"square",
          [](ForwardContext& context, const Tensors& x) -> Tensors {
            context.save_for_backward(x);
            return {x[0] * x[0]};
          },
          [slope](const BackwardContext& context, const Tensors& grads) -> Tensors {
            return {slope(grads[0], context.saved_tensors()[0])};
          }};
}

Tensor doubles(const std::vector<double>& values) {
  return from_vector(values, {std::ssize(values)}, {DType::f64, Device::cpu(), true});
}

TEST_P(Gradchecks, TellARightBackwardFromAWrongOneInF32) {
  const Tensor x = parameter({0.5, -3});
  EXPECT_TRUE(gradcheck(square_with([](auto& gradient, auto& saved) { return 2 * saved * gradient; }), {x}));
  EXPECT_FALSE(gradcheck(square_with([](auto& gradient, auto& saved) { return 2.1 * saved * gradient; }), {x},
                         {.raise_exception = false}));
  EXPECT_THAT(values_of(x), ElementsAre(0.5, -3));
  EXPECT_FALSE(x.grad().defined());
}

TEST(Gradcheck, SaysWhereTheyDiffer) {
  const Function wrong_if_negative =
      square_with([](auto& gradient, auto& x) { return 2 * abs(x) * gradient; });
  EXPECT_ERROR(gradcheck(wrong_if_negative, {doubles({1, -3})}),
               "for output 0 at [1] and input 0 at [1], backward gives 6 but finite differences give -6");
}

TEST(Gradcheck, CatchesAnIgnoredSeedANanAndADetach) {
  const Tensor x = doubles({3});
  EXPECT_ERROR(gradcheck(square_with([](auto&, auto& saved) { return 2 * saved; }), {x}),
               "backward gives -3");
  EXPECT_ERROR(gradcheck(square_with([](auto&, auto& saved) { return log(-saved); }), {x}), "nan");
  EXPECT_ERROR(gradcheck([](const Tensors& in) { return in[0].detach() * 2; }, {x}), "backward gives 0");
}

TEST(Gradcheck, TakesModulesDropoutViewsAndOtherOutputs) {
  nn::Sequential model{nn::Linear(3, 4), nn::Dropout(0.5), nn::GELU()};
  model.to(DType::f64);
  EXPECT_TRUE(gradcheck([&](const Tensors&) { return model(wave({2, 3}, 0)); }, model.parameters()));

  const auto several = [](const Tensors& x) -> Tensors {
    const auto [values, positions] = max(x[0], 1);
    return {positions, values, where(x[1], exp(x[0]), -inf), x[0]};
  };
  const Tensor mask = arange(2) > 0;
  const NoGrad guard;
  EXPECT_TRUE(gradcheck(several, {transpose(wave({2, 3}, 1), 0, 1).set_requires_grad(), mask, doubles({1})}));
}

TEST(Gradcheck, PutsTheInputBackWhenTheFunctionThrows) {
  const Tensor x = doubles({1});
  const auto picky = [](const Tensors& in) {
    return in[0].item<double>() == 1 ? in[0] * 1 : throw Error("moved");
  };
  EXPECT_ERROR(gradcheck(picky, {x}), "moved");
  EXPECT_EQ(x.item<double>(), 1);
}

TEST(Gradcheck, RefusesWhatItCannotCheck) {
  const auto identity = [](const Tensors& x) { return x[0] * 1; };
  EXPECT_ERROR(gradcheck(identity, {ones({1})}), "requires a gradient");
  EXPECT_ERROR(gradcheck(identity, {ones({1}, {DType::f16, Device::cpu(), true})}), "too coarse");
  EXPECT_ERROR(gradcheck(identity, {ones({5000}, {.requires_grad = true})}), "at most 2^24");
  EXPECT_ERROR(gradcheck(identity, {doubles({1e20})}), "lost in rounding");
  EXPECT_ERROR(gradcheck(identity, {doubles({1})}, {.eps = 0}), "positive eps");
  const Autocast scope;
  EXPECT_ERROR(gradcheck(identity, {ones({1}, {.requires_grad = true})}), "autocast is on");
}

}  // namespace
}  // namespace halftape
