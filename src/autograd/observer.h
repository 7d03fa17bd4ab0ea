#pragma once

#include <halftape/dtype.h>

#include <string_view>
#include <utility>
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
};

/// While it lives, it is told of this thread's ops and backward passes. The tools in `inspect/` are these.
class TapeObserver {
 public:
  TapeObserver() : outer_(std::exchange(innermost, this)) {}
  virtual ~TapeObserver() {
    TapeObserver** link = &innermost;
    while (*link != this) link = &(*link)->outer_;
    *link = outer_;
  }
  TapeObserver(const TapeObserver&) = delete;
  TapeObserver& operator=(const TapeObserver&) = delete;

  static bool any() { return innermost != nullptr; }

  template <class Event, class... Parts>
  static void tell_all(Event event, Parts&... parts) {
    for (TapeObserver* observer = innermost; observer != nullptr; observer = observer->outer_)
      (observer->*event)(parts...);
  }

  virtual void on_recorded(Node&) {}
  /// Of every op that computes something, on the tape or not.
  virtual void on_result(std::string_view /*op*/, const Arguments&, const Array& /*result*/) {}
  virtual void before_gradient(Backward&) {}
  /// `given` is what the gradient function started from.
  virtual void after_gradient(const Backward&, const std::vector<Array>& /*given*/) {}

 private:
  static inline thread_local TapeObserver* innermost = nullptr;
  TapeObserver* outer_;
};

}  // namespace halftape
