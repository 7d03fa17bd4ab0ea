#pragma once

#include <halftape/autocast.h>

#include "array/array.h"
#include "core/state.h"

namespace halftape {

/// Installs an autocast state. Cached casts last until the outermost of these ends.
class AutocastScope {
 public:
  explicit AutocastScope(const AutocastState& state);
  ~AutocastScope();
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;

 private:
  ScopedValue<AutocastState> state_;
};

/// A tensor's values in the type that an op will compute on; a weight's come from the cast cache.
///
/// The cast is not on the tape. The op links to the tensor itself and writes its gradient in the tensor's own
/// type, so a weight's gradient is never rounded to half, however many times the weight is used.
Array cast_off_tape(const Tensor& tensor, DType dtype);

}  // namespace halftape
