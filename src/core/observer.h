#pragma once

#include <halftape/dtype.h>

#include <functional>
#include <string_view>
#include <vector>

#include "array/array.h"

namespace halftape {

class Backward;
struct Node;

/// What an op computes from.
struct Arguments {
  /// Undefined where an optional one was left out.
  std::vector<Array> arrays = {};
  std::vector<Scalar> numbers = {};
  /// Then the first array is a copy of the target, from before the write.
  bool in_place = false;
};

/// While it lives, it is told of this thread's ops and backward passes. The tools in `inspect/` are these.
class TapeObserver {
 public:
  TapeObserver();
  virtual ~TapeObserver();
  TapeObserver(const TapeObserver&) = delete;
  TapeObserver& operator=(const TapeObserver&) = delete;

  static bool any() { return innermost != nullptr; }

  template <class Event, class... Parts>
  static void tell_all(Event event, Parts&... parts) {
    if (any()) for_each([&](TapeObserver& observer) { (observer.*event)(parts...); });
  }

  virtual void on_recorded(Node&) {}
  /// Of every op that computes something, on the tape or not.
  virtual void on_result(std::string_view /*op*/, const Arguments&, const Array& /*result*/) {}
  virtual void before_gradient(Backward&) {}
  /// `given` is what the gradient function started from.
  virtual void after_gradient(const Backward&, const std::vector<Array>& /*given*/) {}

 private:
  static void for_each(const std::function<void(TapeObserver&)>& tell);

  static inline thread_local TapeObserver* innermost = nullptr;
  TapeObserver* outer_;
};

}  // namespace halftape
