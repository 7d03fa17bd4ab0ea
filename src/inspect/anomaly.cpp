#include <halftape/anomaly.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "autograd/backward.h"
#include "autograd/observer.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/dry.h"
#include "inspect/call_stack.h"
#include "inspect/index.h"

namespace halftape {
namespace {

/// The elements of an array that are not finite.
struct Flaws {
  explicit Flaws(const Array& array) {
    if (dry_state != nullptr || !array.defined() || !is_floating(array.dtype())) return;
    // A finite sum clears them all, and is one number to fetch.
    const Array all = arrays::sum_to(array, {}, promote_types(array.dtype(), DType::f32));
    if (std::isfinite(make_tensor(all).item<double>())) return;
    const std::vector<double> values = make_tensor(array).to_vector<double>();
    nans = std::ranges::count_if(values, [](double value) { return std::isnan(value); });
    infinities = std::ranges::count_if(values, [](double value) { return std::isinf(value); });
    if (!any()) return;
    const auto first = std::ranges::find_if(
        values, [&](double value) { return nans > 0 ? std::isnan(value) : std::isinf(value); });
    text = concat(nans > 0 ? "NaN" : "infinity", " in ", nans > 0 ? nans : infinities, " of the ",
                  array.numel(), " elements of ");
    place = concat(" (", array.dtype(), ' ', array.shape());
    if (array.rank() > 0) place += concat(", first at ", index_at(array.shape(), first - values.begin()));
    place += array.dtype() == DType::f16 && nans == 0 ? "; f16 ends at 65504)" : ")";
  }

  bool any() const { return nans + infinities > 0; }
  /// Such as "NaN in 1 of the 6 elements of its result (f32 [2, 3], first at [0, 1])".
  std::string in(const std::string& what) const { return text + what + place; }

  std::int64_t nans = 0;
  std::int64_t infinities = 0;
  std::string text;
  std::string place;
};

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

class DetectAnomaly::Observer final : public TapeObserver {
 public:
  explicit Observer(AnomalyOptions options) : options_(options) {}

  void on_recorded(Node& node) override { node.call_stack = capture_call_stack(); }

  void on_result(std::string_view op, const Arguments& arguments, const Array& result) override {
    // What a gradient function gives is checked as a whole, below.
    if (!options_.forward || execution_state().making_gradients) return;
    const Flaws made(result);
    if (!made.any()) return;
    const auto refuse = [&](const std::string& what) {
      throw_anomaly(op, false, what, capture_call_stack());
    };
    bool given_infinity =
        std::ranges::any_of(arguments.numbers, [](Scalar number) { return std::isinf(number.real()); });
    for (std::size_t i = 0; i < arguments.arrays.size(); ++i) {
      const Flaws given(arguments.arrays[i]);
      if (given.nans > 0 && made.nans > 0) refuse("was given " + given.in(concat("input ", i)));
      given_infinity |= given.infinities > 0;
    }
    if (made.nans == 0 && given_infinity) return;
    refuse("made " + made.in("its result") + (given_infinity ? ", from an infinity that it was given" : ""));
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

  void after_gradient(const Backward& pass, const std::vector<Array>&) override {
    for (int i = 0; i < std::ssize(pass.node().inputs); ++i)
      check_gradient(pass, pass.gradient_so_far(i), "made ", concat("the gradient of input ", i));
  }

 private:
  void check_gradient(const Backward& pass, const Array& gradient, const char* verb,
                      const std::string& what) const {
    if (!options_.backward) return;
    if (const Flaws flaws(gradient); flaws.any())
      throw_anomaly(pass.node().name, true, verb + flaws.in(what), pass.node().call_stack);
  }

  AnomalyOptions options_;
};

DetectAnomaly::DetectAnomaly(AnomalyOptions options) : observer_(std::make_unique<Observer>(options)) {}
DetectAnomaly::~DetectAnomaly() = default;

}  // namespace halftape
