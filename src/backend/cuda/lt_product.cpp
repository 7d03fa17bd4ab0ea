#include "backend/cuda/lt_product.h"

#include <mutex>
#include <numeric>

#include "backend/cuda/lt_library.h"
#include "core/check.h"
#include "core/cuda_check.h"
#include "core/state.h"

namespace halftape::cuda {
namespace {

const LtLibrary& lt() { return LtLibrary::get(); }

void check_cublas(cublasStatus_t status, std::string_view what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  cudaGetLastError();
  fail("cuBLASLt failed in ", what, ": ", lt().status_text(status));
}

/// Threads share it. It is never destroyed, because at exit the context may already be gone.
cublasLtHandle_t handle_for(Device device) {
  static std::mutex mutex;
  static PerDevice<cublasLtHandle_t> handles{};
  const std::lock_guard lock(mutex);
  if (handles.on(device) == nullptr) check_cublas(lt().create(&handles.on(device)), "cublasLtCreate");
  return handles.on(device);
}

template <class Object, class Attribute, class Value>
void set(cublasStatus_t (*setter)(Object, Attribute, const void*, std::size_t), Object object,
         Attribute attribute, const Value& value) {
  check_cublas(setter(object, attribute, &value, sizeof(Value)), "setting an attribute");
}

cudaDataType_t cuda_type(DType dtype) {
  return dtype == DType::f16 ? CUDA_R_16F : dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
}

bool rows_are_contiguous(const Matrix& matrix) { return matrix.column_stride == 1; }

/// Of every matrix in the batch.
std::uint32_t alignment(const Matrix& matrix) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(matrix.buffer.data) |
                              matrix.batch_stride * size_of(matrix.buffer.dtype);
  return static_cast<std::uint32_t>(std::gcd(bits, std::uintptr_t{256}));
}

std::uint32_t addend_alignment(const GemmSpec& spec) {
  return alignment(spec.addend.buffer ? spec.addend : spec.out);
}

LtProduct::Key::value_type key_of(const Matrix& matrix) {
  return {static_cast<std::int64_t>(matrix.buffer.dtype), matrix.row_stride, matrix.column_stride,
          matrix.batch_stride, alignment(matrix)};
}

std::int32_t setting_of(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t setting) {
  std::int32_t value = 0;
  std::size_t written = 0;
  check_cublas(lt().get_algorithm(&algorithm, setting, &value, sizeof(value), &written),
               "reading an algorithm");
  return value;
}

/// Where algorithm 66 splits k, it is reported to leave out the last k % 64 terms: in cuBLAS 12.8 and 13.1,
/// on the H100 and later (facebookexperimental/triton, pull request 2767).
bool drops_terms(const cublasLtMatmulAlgo_t& algorithm, std::int64_t k) {
  return k % 64 != 0 && setting_of(algorithm, CUBLASLT_ALGO_CONFIG_ID) == 66 &&
         setting_of(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM) > 1;
}

}  // namespace

std::string name_of(const GemmSpec& spec) {
  return concat(spec.batch > 1 ? concat(spec.batch, " products of ") : "", Shape{spec.m, spec.k}, " times ",
                Shape{spec.k, spec.n}, " in ", spec.a.buffer.dtype);
}

LtProduct::LtProduct(Device device, const GemmSpec& spec, bool tf32)
    : spec_(spec),
      handle_(handle_for(device)),
      key_{{{device.index(), spec.bias ? 1 : 0, spec.row_sums ? 1 : 0, tf32 ? 1 : 0, addend_alignment(spec)},
            {spec.m, spec.n, spec.k, spec.batch, spec.factor ? 1 : 0},
            key_of(spec.a),
            key_of(spec.b),
            key_of(spec.out)}},
      left_(describe(spec.b, spec.k, spec.n)),
      right_(describe(spec.a, spec.m, spec.k)),
      out_(describe(spec.out, spec.m, spec.n)) {
  cublasLtMatmulDesc_t operation = nullptr;
  check_cublas(
      lt().create_operation(&operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
      "describing a product");
  operation_ = {operation, lt().destroy_operation};
  const auto op = [](const Matrix& matrix) {
    return rows_are_contiguous(matrix) ? CUBLAS_OP_N : CUBLAS_OP_T;
  };
  set(lt().set_operation, operation, CUBLASLT_MATMUL_DESC_TRANSA, op(spec.b));
  set(lt().set_operation, operation, CUBLASLT_MATMUL_DESC_TRANSB, op(spec.a));
  if (spec.factor)
    set(lt().set_operation, operation, CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  if (spec.bias || spec.row_sums) {
    set(lt().set_operation, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
        spec.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_BGRADB);
    set(lt().set_operation, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        (spec.bias ? spec.bias : spec.row_sums).data);
  }
}

LtProduct::Owned<cublasLtMatrixLayout_t> LtProduct::describe(const Matrix& matrix, std::int64_t rows,
                                                             std::int64_t columns) const {
  const bool by_rows = rows_are_contiguous(matrix);
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(
      lt().create_layout(&layout, cuda_type(matrix.buffer.dtype), by_rows ? columns : rows,
                         by_rows ? rows : columns, by_rows ? matrix.row_stride : matrix.column_stride),
      "describing a matrix");
  Owned<cublasLtMatrixLayout_t> owned(layout, lt().destroy_layout);
  if (spec_.batch > 1) {
    set(lt().set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(spec_.batch));
    set(lt().set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return owned;
}

std::vector<cublasLtMatmulAlgo_t> LtProduct::candidates() const {
  // Other schemes round the partial sums of a split k to the output's type.
  const std::vector<cublasLtMatmulAlgo_t> any = suggestions(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  return any.empty() ? suggestions(CUBLASLT_REDUCTION_SCHEME_NONE) : any;
}

std::vector<cublasLtMatmulAlgo_t> LtProduct::suggestions(std::uint32_t reduction_schemes) const {
  constexpr int most = 8;
  cublasLtMatmulPreference_t preference = nullptr;
  check_cublas(lt().create_preference(&preference), "creating a preference");
  const Owned<cublasLtMatmulPreference_t> owned(preference, lt().destroy_preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set(lt().set_preference, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{lt_workspace_bytes});
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction_schemes);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(spec_.b));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(spec_.a));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addend_alignment(spec_));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(spec_.out));

  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  int count = 0;
  const cublasStatus_t status =
      lt().suggest_algorithms(handle_, operation_.get(), left_.get(), right_.get(), out_.get(), out_.get(),
                              preference, most, results.data(), &count);
  std::vector<cublasLtMatmulAlgo_t> algorithms;
  for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; ++i) {
    if (results[i].state == CUBLAS_STATUS_SUCCESS && !drops_terms(results[i].algo, spec_.k))
      algorithms.push_back(results[i].algo);
  }
  return algorithms;
}

bool LtProduct::submit(const cublasLtMatmulAlgo_t& algorithm, void* workspace, const Stream& stream) const {
  const auto scale = static_cast<float>(spec_.scale);
  const float keeps_addend = spec_.addend.buffer ? 1 : 0;
  const void* alpha = spec_.factor ? spec_.factor.data : static_cast<const void*>(&scale);
  const void* beta = spec_.factor ? spec_.factor.data : static_cast<const void*>(&keeps_addend);
  void* out = spec_.out.buffer.data;
  const void* addend = spec_.addend.buffer ? spec_.addend.buffer.data : out;
  const cublasStatus_t status =
      lt().matmul(handle_, operation_.get(), alpha, spec_.b.buffer.data, left_.get(), spec_.a.buffer.data,
                  right_.get(), beta, addend, out_.get(), out, out_.get(), &algorithm, workspace,
                  lt_workspace_bytes, gpu::native(stream));
  // After any other failure the output may be half written.
  const bool refused = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
                       status == CUBLAS_STATUS_ARCH_MISMATCH;
  if (status != CUBLAS_STATUS_SUCCESS && !refused) check_cublas(status, name_of(spec_));
  return !refused;
}

}  // namespace halftape::cuda
