#pragma once

#include <halftape/error.h>
#include <halftape/scoped_call.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

class Anomaly : public Error {
 public:
  struct Details {
    std::string op;
    bool in_backward = false;
    /// Where your code called the op, innermost first: `file:line`, or for code compiled without `-g` the
    /// function's name. Empty if the op was recorded outside `DetectAnomaly`.
    std::vector<std::string> calls = {};
  };

  Anomaly(const std::string& message, Details details) : Error(message), details_(std::move(details)) {}
  const Details& details() const { return details_; }

 private:
  Details details_;
};

struct AnomalyOptions {
  bool forward = true;
  /// Turn it off under a `LossScaler`, unless its routine overflows are what you are looking for.
  bool backward = true;
};

/// While it lives, the first of this thread's ops to make a NaN or an infinity throws `Anomaly`. An op may
/// pass on an infinity that it was given, such as a mask's. It waits for the device after every op.
class DetectAnomaly {
 public:
  [[nodiscard]] explicit DetectAnomaly(AnomalyOptions options = {});
  ~DetectAnomaly();
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;

 private:
  class Observer;
  std::unique_ptr<Observer> observer_;
};

/// Returns `fn` wrapped so that each call runs under `DetectAnomaly`.
template <class Fn>
[[nodiscard]] auto detect_anomaly(Fn fn, AnomalyOptions options = {}) {
  return detail::ScopedCall(std::move(fn), [options] { return DetectAnomaly(options); });
}

}  // namespace halftape
#pragma GCC visibility pop
