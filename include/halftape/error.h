#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace halftape {

/// The base of everything halftape throws. The message names the op, what it expected and what it got.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace halftape
#pragma GCC visibility pop
