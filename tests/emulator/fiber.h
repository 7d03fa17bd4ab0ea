#pragma once

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <utility>

#include "emulator/sanitizer.h"

namespace halftape::emulator {

/// A stack, and the place where its code was left. Boost's own does not tell AddressSanitizer of a switch.
class Fiber {
 public:
  /// Stands for the host's thread.
  Fiber() = default;

  /// Calls `body` over and over, on a stack of its own.
  explicit Fiber(void (*body)()) {
    boost::context::protected_fixedsize_stack allocator(256 << 10);
    const boost::context::stack_context stack = allocator.allocate();
    stack_bottom_ = static_cast<char*>(stack.sp) - stack.size;
    stack_bytes_ = stack.size;
    const auto loop = [this, body](Context&& previous) -> Context {
      arrive(std::move(previous), nullptr);
      for (;;) body();
    };
    context_ = {std::allocator_arg, boost::context::preallocated(stack.sp, stack.size, stack), allocator,
                loop};
  }

  /// For the fiber that is running. It returns when another switches back.
  void switch_to(Fiber& next) {
    void* fake_stack = nullptr;
    next.previous_ = this;
    HT_TELL_ASAN(__sanitizer_start_switch_fiber(&fake_stack, next.stack_bottom_, next.stack_bytes_));
    arrive(std::move(next.context_).resume(), fake_stack);
  }

 private:
  using Context = boost::context::fiber;

  void arrive(Context&& previous, [[maybe_unused]] void* fake_stack) {
    HT_TELL_ASAN(
        __sanitizer_finish_switch_fiber(fake_stack, &previous_->stack_bottom_, &previous_->stack_bytes_));
    previous_->context_.swap(previous);
  }

  Context context_;
  Fiber* previous_ = nullptr;
  const void* stack_bottom_ = nullptr;
  std::size_t stack_bytes_ = 0;
};

}  // namespace halftape::emulator
