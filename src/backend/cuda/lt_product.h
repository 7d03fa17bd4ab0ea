#pragma once

#include <cublasLt.h>
#include <halftape/device.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "backend/cuda/workspace.h"

namespace halftape::cuda {

/// Its sizes and type, for an error.
std::string name_of(const GemmSpec& spec);

/// One `GemmSpec` in cuBLASLt's terms. Those are column-major, so it is posed as out^T = b^T a^T, which also
/// lays the bias along the side where the epilogue wants it.
class LtProduct {
 public:
  /// Everything that decides which algorithms apply.
  using Key = std::array<std::array<std::int64_t, 5>, 5>;

  /// The device must be current.
  LtProduct(Device device, const GemmSpec& spec, bool tf32);

  const Key& key() const { return key_; }
  /// Whether running it twice gives what running it once does.
  bool can_repeat() const { return spec_.addend.buffer.data != spec_.out.buffer.data; }
  /// The best guesses first; none if cuBLASLt cannot do it.
  std::vector<cublasLtMatmulAlgo_t> candidates() const;
  /// False, with nothing queued, if cuBLASLt refuses the algorithm. It may, even though it suggested it.
  bool submit(const cublasLtMatmulAlgo_t& algorithm, void* workspace, const Stream& stream) const;

 private:
  template <class Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

  std::vector<cublasLtMatmulAlgo_t> suggestions(std::uint32_t reduction_schemes) const;
  Owned<cublasLtMatrixLayout_t> describe(const Matrix& matrix, std::int64_t rows, std::int64_t columns) const;

  GemmSpec spec_;
  cublasLtHandle_t handle_;
  Key key_;
  Owned<cublasLtMatmulDesc_t> operation_{nullptr, nullptr};
  Owned<cublasLtMatrixLayout_t> left_;
  Owned<cublasLtMatrixLayout_t> right_;
  Owned<cublasLtMatrixLayout_t> out_;
};

}  // namespace halftape::cuda
