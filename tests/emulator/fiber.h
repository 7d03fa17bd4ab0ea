#pragma once

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <utility>

#include "emulator/sanitizer.h"

namespace halftape::emulator {

/// Calls a function over and over on a stack of its own. It is never destroyed, so nothing unwinds it.
class Fiber {
 public:
  explicit Fiber(void (*body)()) {
    boost::context::protected_fixedsize_stack allocator(stack_bytes);
    const boost::context::stack_context stack = allocator.allocate();
    own_.bottom = static_cast<char*>(stack.sp) - stack.size;
    own_.bytes = stack.size;
    const auto loop = [this, body](boost::context::fiber&& caller) -> boost::context::fiber {
      other_ = std::move(caller);
      HT_TELL_ASAN(__sanitizer_finish_switch_fiber(nullptr, &callers_.bottom, &callers_.bytes));
      for (;;) body();
    };
    other_ = {std::allocator_arg, boost::context::preallocated(stack.sp, stack.size, stack), allocator, loop};
  }
  ~Fiber() = delete;

  /// Runs it until it suspends itself.
  void resume() { switch_to(own_); }
  void suspend() { switch_to(callers_); }

 private:
  static constexpr std::size_t stack_bytes = 256 << 10;

  struct Stack {
    const void* bottom = nullptr;
    std::size_t bytes = 0;
  };

  /// Whoever switches back says where its stack is, as each resumption may come from another host thread.
  void switch_to([[maybe_unused]] Stack& target) {
    [[maybe_unused]] void* fake_stack = nullptr;
    HT_TELL_ASAN(__sanitizer_start_switch_fiber(&fake_stack, target.bottom, target.bytes));
    other_ = std::move(other_).resume();
    HT_TELL_ASAN(__sanitizer_finish_switch_fiber(fake_stack, &target.bottom, &target.bytes));
  }

  /// Whichever side is not running.
  boost::context::fiber other_;
  Stack own_;
  Stack callers_;
};

}  // namespace halftape::emulator
