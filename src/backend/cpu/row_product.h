#pragma once

#include "backend/specs.h"

namespace halftape::cpu {

/// Whether it is one row times a linear layer's weight, as for each token that a model generates.
bool suits_row_product(const GemmSpec& spec);
/// Reads each element of `b` once, where a tile product would pack them all for a single use.
void row_product(const GemmSpec& spec);

}  // namespace halftape::cpu
