#include <cublasLt.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "emulator/guarded_memory.h"
#include "emulator/runtime.h"

// The matmuls that halftape asks of cuBLASLt: D = alpha op(A) op(B) + beta C, in column-major order, with a
// bias or with the sums of op(B)'s columns. Of the three algorithms that it suggests, the first two have
// faults that the real library is reported to have.

using namespace halftape::emulator;
using Description = cublasLtMatmulDesc_t;
using Layout = cublasLtMatrixLayout_t;
using Preference = cublasLtMatmulPreference_t;

namespace {

constexpr cublasStatus_t success = CUBLAS_STATUS_SUCCESS;

enum Algorithm : std::uint8_t { refused = 1, drops_terms = 66, sound = 2 };

struct Operation {
  cublasComputeType_t compute;
  cublasOperation_t on_a = CUBLAS_OP_N;
  cublasOperation_t on_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
  cublasLtPointerMode_t pointer_mode = CUBLASLT_POINTER_MODE_HOST;
};

struct Matrices {
  std::int64_t index(int batch, std::int64_t row, std::int64_t column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }
  std::size_t bytes(std::int64_t elements) const { return elements * (type == CUDA_R_32F ? 4 : 2); }

  float read(std::int64_t at) const {
    if (type == CUDA_R_16F) return static_cast<const __half*>(data)[at];
    if (type == CUDA_R_16BF) return static_cast<const __nv_bfloat16*>(data)[at];
    return static_cast<const float*>(data)[at];
  }

  void write(std::int64_t at, float value) const {
    if (type == CUDA_R_16F) static_cast<__half*>(data)[at] = value;
    if (type == CUDA_R_16BF) static_cast<__nv_bfloat16*>(data)[at] = value;
    if (type == CUDA_R_32F) static_cast<float*>(data)[at] = value;
  }

  cudaDataType type;
  std::int64_t rows, columns;
  std::int64_t row_stride = 1, column_stride = 1, batch_stride = 0;
  std::int32_t batches = 1;
  void* data = nullptr;
};

/// Refuses what does not lie inside one allocation on the current device.
Matrices operand(Matrices m, const void* data, bool transposed = false) {
  require(is_device_memory(data, m.bytes(m.index(m.batches - 1, m.rows - 1, m.columns - 1) + 1)));
  m.data = const_cast<void*>(data);
  if (transposed) std::swap(m.rows, m.columns), std::swap(m.row_stride, m.column_stride);
  return m;
}

/// One matrix in FP32, row after row. TF32 keeps 10 bits of the fraction.
std::vector<float> rows_of(const Matrices& m, int batch, bool tf32) {
  std::vector<float> values(m.rows * m.columns);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const float x = m.read(m.index(batch, i / m.columns, i % m.columns));
    values[i] =
        tf32 && !std::isnan(x) ? std::bit_cast<float>((std::bit_cast<unsigned>(x) + 0x1000) & ~0x1FFFU) : x;
  }
  return values;
}

/// Alpha or beta. One on the host is read at the call, and one on the device when the product runs.
struct Factor {
  Factor(const void* pointer, cublasLtPointerMode_t mode) {
    if (mode == CUBLASLT_POINTER_MODE_HOST) on_host = *static_cast<const float*>(pointer);
    if (mode != CUBLASLT_POINTER_MODE_HOST) on_device = operand({CUDA_R_32F, 1, 1}, pointer);
  }
  float value() const { return on_device.data != nullptr ? on_device.read(0) : on_host; }

  float on_host = 0;
  Matrices on_device = {};
};

struct Product {
  void run(int batch) const {
    const bool tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && capability() >= 80;
    const std::vector<float> rows = rows_of(a, batch, tf32);
    const std::vector<float> columns = rows_of(b_transposed, batch, tf32);
    const std::int64_t depth = a.columns;
    const std::int64_t terms = algorithm == drops_terms ? depth / 64 * 64 : depth;
    for (std::int64_t x = 0; x < d.columns; ++x) {
      const float* column = &columns[x * depth];
      if (operation.epilogue == CUBLASLT_EPILOGUE_BGRADB) bias.write(x, std::reduce(column, column + depth));
      for (std::int64_t y = 0; y < d.rows; ++y) {
        float value = alpha.value() * std::transform_reduce(column, column + terms, &rows[y * depth], 0.0f);
        if (beta.value() != 0) value += beta.value() * c.read(c.index(batch, y, x));
        if (operation.epilogue == CUBLASLT_EPILOGUE_BIAS) value += bias.read(y);
        d.write(d.index(batch, y, x), value);
      }
    }
  }

  Operation operation;
  std::uint64_t algorithm;
  Factor alpha, beta;
  Matrices a, b_transposed, c, d, bias = {};
};

void submit_product(Product product, cudaStream_t stream) {
  auto& [operation, algorithm, alpha, beta, a, b, c, d, bias] = product;
  require(a.rows == d.rows && b.rows == d.columns && a.columns == b.columns);
  require(a.type == b.type && c.type == d.type && (d.type == a.type || d.type == CUDA_R_32F));
  require(a.batches == d.batches && b.batches == d.batches && d.batches <= 65535);
  const bool adds_bias = operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
  if (operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    require(adds_bias || operation.epilogue == CUBLASLT_EPILOGUE_BGRADB);
    bias = operand({d.type, adds_bias ? d.rows : d.columns, 1}, operation.bias);
  }
  submit(stream, [product, device = current_device] {
    const DeviceAccess access(device);
    for (int batch = 0; batch < product.d.batches; ++batch) product.run(batch);
  });
}

Operation& behind(Description handle) { return *reinterpret_cast<Operation*>(handle); }
Matrices& behind(Layout handle) { return *reinterpret_cast<Matrices*>(handle); }

template <class T>
cublasStatus_t assign(T& target, const void* value, std::size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&target, value, bytes);
  return success;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* cublasLtGetStatusString(cublasStatus_t) { return "refused by the emulator"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return *handle = nullptr, success; }

cublasStatus_t cublasLtMatmulDescCreate(Description* handle, cublasComputeType_t compute, cudaDataType) {
  return *handle = reinterpret_cast<Description>(new Operation{compute}), success;
}
cublasStatus_t cublasLtMatmulDescDestroy(Description handle) { return delete &behind(handle), success; }

cublasStatus_t cublasLtMatmulDescSetAttribute(Description handle, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(behind(handle).on_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(behind(handle).on_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(behind(handle).epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(behind(handle).bias, value, bytes);
    case CUBLASLT_MATMUL_DESC_POINTER_MODE: return assign(behind(handle).pointer_mode, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(Layout* handle, cudaDataType type, std::uint64_t rows,
                                          std::uint64_t columns, std::int64_t leading) {
  const Matrices layout{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), 1,
                        leading};
  if (rows == 0 || columns == 0 || leading < layout.rows) return CUBLAS_STATUS_INVALID_VALUE;
  return *handle = reinterpret_cast<Layout>(new Matrices(layout)), success;
}
cublasStatus_t cublasLtMatrixLayoutDestroy(Layout handle) { return delete &behind(handle), success; }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(Layout handle, cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, std::size_t bytes) {
  switch (Matrices& layout = behind(handle); attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return assign(layout.batches, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return assign(layout.batch_stride, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(Preference* handle) { return *handle = nullptr, success; }
cublasStatus_t cublasLtMatmulPreferenceDestroy(Preference) { return success; }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(Preference, cublasLtMatmulPreferenceAttributes_t,
                                                    const void*, std::size_t) {
  return success;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, Description, Layout, Layout, Layout, Layout,
                                              Preference, int most, cublasLtMatmulHeuristicResult_t* results,
                                              int* count) {
  *count = 0;
  for (const Algorithm algorithm : {refused, drops_terms, sound}) {
    if (*count < most) (results[(*count)++] = {}).algo.data[0] = algorithm;
  }
  return success;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algorithm,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    void* value, std::size_t bytes,
                                                    std::size_t* /*written*/) {
  const auto id = static_cast<std::int32_t>(algorithm->data[0]);
  const std::int32_t splits = id == drops_terms ? 2 : 1;
  return assign(*static_cast<std::int32_t*>(value), attribute == CUBLASLT_ALGO_CONFIG_ID ? &id : &splits,
                bytes);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, Description description, const void* alpha, const void* a,
                              Layout of_a, const void* b, Layout of_b, const void* beta, const void* c,
                              Layout of_c, void* d, Layout of_d, const cublasLtMatmulAlgo_t* algorithm,
                              void* workspace, std::size_t workspace_bytes, cudaStream_t stream) {
  if (algorithm->data[0] == refused) return CUBLAS_STATUS_NOT_SUPPORTED;
  const cudaError_t status = runtime_call([&] {
    require(is_device_memory(workspace, workspace_bytes));
    const Operation& operation = behind(description);
    submit_product({operation,
                    algorithm->data[0],
                    {alpha, operation.pointer_mode},
                    {beta, operation.pointer_mode},
                    operand(behind(of_a), a, operation.on_a != CUBLAS_OP_N),
                    operand(behind(of_b), b, operation.on_b == CUBLAS_OP_N),
                    operand(behind(of_c), c),
                    operand(behind(of_d), d)},
                   stream);
  });
  return status == cudaSuccess ? success : CUBLAS_STATUS_INVALID_VALUE;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
