#pragma once

#include <cstdint>

namespace halftape::bench {

/// out [rows, outputs] = x [rows, inputs] times the transpose of weight [outputs, inputs], by Eigen.
void eigen_linear(const float* x, const float* weight, float* out, std::int64_t rows, std::int64_t inputs,
                  std::int64_t outputs);

}  // namespace halftape::bench
