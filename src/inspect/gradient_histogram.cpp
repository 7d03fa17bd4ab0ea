#include <halftape/histogram.h>

#include "array/arguments.h"
#include "autograd/backward.h"
#include "autograd/engine.h"
#include "autograd/site.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/observer.h"

namespace halftape {
namespace {

struct GradientCounter final : Observer {
  GradientCounter() : Observer({.values = true}) {}

  void before_gradient(Backward& pass) override {
    if (pass.node().outputs[0].is_view) return;  // The op behind it is about to get the same values.
    for (int i = 0; i < std::ssize(pass.node().outputs); ++i) histogram.add(make_tensor(pass.grad(i)));
  }

  ExponentHistogram histogram;
};

}  // namespace

ExponentHistogram gradient_histogram(const Tensor& loss) {
  check(loss.requires_grad(), "gradient_histogram: this loss is not on the tape");
  check(loss.numel() == 1, "gradient_histogram: expected a loss with one element, got shape ", loss.shape());
  std::vector<Edge> leaves;
  for (const std::shared_ptr<Node>& node : nodes_behind({loss})) {
    check(!Site::of(node->site).scales_loss,
          "gradient_histogram: expected the loss from before LossScaler::scale");
    if (node->leaf) leaves.push_back({node});
  }
  GradientCounter counter;
  Engine({loss}, std::move(leaves), /*retain_graph=*/true)
      .run({loss}, {arrays::full(loss.shape(), 1, loss.dtype(), loss.device())});
  return counter.histogram;
}

}  // namespace halftape
