#include "eigen_product.h"

#include <Eigen/Core>

namespace halftape::bench {

void eigen_linear(const float* x, const float* weight, float* out, std::int64_t rows, std::int64_t inputs,
                  std::int64_t outputs) {
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Matrix::Map(out, rows, outputs).noalias() =
      Matrix::Map(x, rows, inputs) * Matrix::Map(weight, outputs, inputs).transpose();
}

}  // namespace halftape::bench
