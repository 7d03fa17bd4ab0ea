#pragma once

#include <halftape/nn/recurrent.h>

#include "core/export.h"

namespace halftape {

/// Runs one cell over `x [steps, batch, in]`, which has at least one step. It is an LSTM if the state has a
/// `c`, and otherwise a GRU. Returns each step's `h` and the last state. The caller has checked the shapes.
///
/// All the steps share the matmul with `x`, and those for the weights' gradients. It keeps `x`, the weights,
/// and each step's gates and state. Under autocast it computes in half, but `c` is FP32.
HT_EXPORT std::pair<Tensor, nn::LstmState> recurrence(const Tensor& x, const nn::LstmState& state,
                                                      const nn::CellWeights& weights, bool reverse);

}  // namespace halftape
