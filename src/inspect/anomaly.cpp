#include <halftape/anomaly.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "array/arguments.h"
#include "autograd/backward.h"
#include "autograd/site.h"
#include "core/check.h"
#include "core/observer.h"
#include "core/state.h"
#include "inspect/call_stack.h"
#include "inspect/flaws.h"

namespace halftape {
namespace {

[[noreturn]] void throw_anomaly(std::string_view op, bool in_backward, const std::string& what,
                                const std::vector<std::uintptr_t>& stack) {
  Anomaly::Details details{std::string(op), in_backward, users_calls(stack)};
  std::string message = concat("anomaly: ", in_backward ? "the backward of " : "", op, ' ', what);
  for (const std::string& call : details.calls)
    message += concat(&call == details.calls.data() ? "\n  recorded at " : "\n  called from ", call);
  if (capture_call_stack().empty()) {
    message += "\n  (no source line: halftape was built without libbacktrace)";
  } else if (stack.empty()) {
    message += "\n  (no source line: run the forward under DetectAnomaly too)";
  } else if (details.calls.empty() ||
             std::isdigit(static_cast<unsigned char>(details.calls[0].back())) == 0) {
    message += "\n  (compile with -g for source lines)";
  }
  throw Anomaly(message, std::move(details));
}

}  // namespace

class DetectAnomaly::Observer final : public halftape::Observer {
 public:
  explicit Observer(AnomalyOptions options) : halftape::Observer({.values = true}), options_(options) {}

  void on_recorded(Node& node) override {
    node.site = Site::with(node.site, &Site::call_stack, capture_call_stack());
  }

  void on_result(std::string_view op, const Arguments& arguments, const Array& result) override {
    // What a gradient function gives is checked as a whole, below.
    if (!options_.forward || execution_state().making_gradients) return;
    Flaws made(result);
    if (!made.any()) return;
    const auto refuse = [&](const std::string& what) {
      throw_anomaly(op, false, what, capture_call_stack());
    };
    bool given_infinity =
        std::ranges::any_of(arguments.numbers, [](Scalar number) { return std::isinf(number.real()); });
    if (given_infinity && !made.has_nan()) return;
    for (std::size_t i = 0; i < arguments.arrays.size(); ++i) {
      const Flaws given(arguments.arrays[i]);
      if (given.has_nan() && made.has_nan()) {
        // Bookkeeping, such as unscaling a gradient that overflowed, may pass one on.
        if (arguments.in_place) return;
        refuse("was given " + given.in(concat("input ", i)));
      }
      given_infinity |= given.any();
      made.excuse_infinities_of(arguments.arrays[i]);
    }
    if (!made.any()) return;
    refuse("made " + made.in("its result") +
           (given_infinity && made.has_nan() ? ", from an infinity that it was given" : ""));
  }

  /// What is wrong before the op has run is not its doing.
  void before_gradient(Backward& pass) override {
    for (int i = 0; i < std::ssize(pass.node().outputs); ++i)
      check_gradient(pass, pass.grad(i), "was given ", "its result's gradient, by a seed or a hook");
    for (int i = 0; i < std::ssize(pass.node().inputs); ++i) {
      if (pass.needs(i) && pass.node().inputs[i].node->leaf)
        check_gradient(pass, pass.gradient_so_far(i), "found ",
                       concat("the grad() that input ", i, " already had"));
    }
  }

  void after_gradient(const Backward& pass, const Arguments&) override {
    for (int i = 0; i < std::ssize(pass.node().inputs); ++i)
      check_gradient(pass, pass.gradient_so_far(i), "made ", concat("the gradient of input ", i));
  }

 private:
  void check_gradient(const Backward& pass, const Array& gradient, const char* verb,
                      const std::string& what) const {
    if (!options_.backward) return;
    if (const Flaws flaws(gradient); flaws.any())
      throw_anomaly(pass.node().name, true, verb + flaws.in(what), Site::of(pass.node().site).call_stack);
  }

  AnomalyOptions options_;
};

DetectAnomaly::DetectAnomaly(AnomalyOptions options) : observer_(std::make_unique<Observer>(options)) {}
DetectAnomaly::~DetectAnomaly() = default;

}  // namespace halftape
