#include <cublasLt.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

#include "emulator/guarded_memory.h"
#include "emulator/runtime.h"

// The matmuls that halftape asks of cuBLASLt: D = alpha op(A) op(B) + beta C, in column-major order, with a
// bias or with the sums of op(B)'s columns.

using namespace halftape::emulator;

namespace {

constexpr std::int32_t most_batches = 65535;

/// What a preference promises of A, B, C and D. An algorithm is no more than a copy of it.
using Alignments = std::array<std::uint32_t, 4>;

struct Operation {
  cublasComputeType_t compute;
  std::array<cublasOperation_t, 2> transposes{CUBLAS_OP_N, CUBLAS_OP_N};
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
};

struct Layout {
  std::int64_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
  std::int64_t index(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }
  std::size_t bytes() const { return (index(batches - 1, rows - 1, columns - 1) + 1) * element_bytes(); }

  Layout after(cublasOperation_t op) const {
    return op == CUBLAS_OP_N ? *this
                             : Layout{type, columns, rows, column_stride, row_stride, batch_stride, batches};
  }

  float read(const void* data, std::int64_t at) const {
    if (type == CUDA_R_16F) return static_cast<const __half*>(data)[at];
    if (type == CUDA_R_16BF) return static_cast<const __nv_bfloat16*>(data)[at];
    return static_cast<const float*>(data)[at];
  }

  void write(void* data, std::int64_t at, float value) const {
    if (type == CUDA_R_16F) static_cast<__half*>(data)[at] = value;
    if (type == CUDA_R_16BF) static_cast<__nv_bfloat16*>(data)[at] = value;
    if (type == CUDA_R_32F) static_cast<float*>(data)[at] = value;
  }

  cudaDataType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;
  std::int64_t batch_stride = 0;
  std::int32_t batches = 1;
};

template <class Ours, class Opaque>
Ours& behind(Opaque* handle) {
  return *reinterpret_cast<Ours*>(handle);
}

template <class Opaque, class Ours>
cublasStatus_t create(Opaque** handle, const Ours& value) {
  *handle = reinterpret_cast<Opaque*>(new Ours(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Ours, class Opaque>
cublasStatus_t destroy(Opaque* handle) {
  delete &behind<Ours>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t assign(T& attribute, const void* value, std::size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

/// Keeps 10 bits of the fraction.
float round_to_tf32(float x) {
  return x != x ? x : std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + 0x1000) & ~0x1FFFU);
}

struct Product {
  Product(cublasLtMatmulDesc_t description, const std::array<cublasLtMatrixLayout_t, 4>& layouts)
      : operation(behind<Operation>(description)),
        a(behind<Layout>(layouts[0]).after(operation.transposes[0])),
        b(behind<Layout>(layouts[1]).after(operation.transposes[1])),
        c(behind<Layout>(layouts[2])),
        d(behind<Layout>(layouts[3])) {}

  bool is_valid() const {
    const bool sizes = a.rows == d.rows && a.columns == b.rows && b.columns == d.columns &&
                       c.rows == d.rows && c.columns == d.columns;
    const bool batches = a.batches == d.batches && b.batches == d.batches && c.batches == d.batches &&
                         d.batches <= most_batches;
    const bool types = a.type == b.type && c.type == d.type && (d.type == a.type || d.type == CUDA_R_32F);
    return sizes && batches && types &&
           (has(CUBLASLT_EPILOGUE_DEFAULT) || has(CUBLASLT_EPILOGUE_BIAS) || has(CUBLASLT_EPILOGUE_BGRADB));
  }

  bool has(cublasLtEpilogue_t epilogue) const { return operation.epilogue == epilogue; }

  /// One matrix in FP32, row after row.
  std::vector<float> widen(const Layout& layout, const void* data, std::int64_t batch) const {
    std::vector<float> values(layout.rows * layout.columns);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const float value = layout.read(data, layout.index(batch, i / layout.columns, i % layout.columns));
      values[i] = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? round_to_tf32(value) : value;
    }
    return values;
  }

  void run(float alpha, float beta, const std::array<const void*, 3>& in, void* out,
           std::int64_t batch) const {
    const std::int64_t depth = a.columns;
    const std::vector<float> rows = widen(a, in[0], batch);
    const std::vector<float> columns = widen(b.after(CUBLAS_OP_T), in[1], batch);
    for (std::int64_t x = 0; x < d.columns; ++x) {
      const float* column = &columns[x * depth];
      if (has(CUBLASLT_EPILOGUE_BGRADB))
        d.write(operation.bias, x, std::accumulate(column, column + depth, 0.0f));
      for (std::int64_t y = 0; y < d.rows; ++y) {
        float value = alpha * std::transform_reduce(column, column + depth, &rows[y * depth], 0.0f);
        if (beta != 0) value += beta * c.read(in[2], c.index(batch, y, x));
        if (has(CUBLASLT_EPILOGUE_BIAS)) value += d.read(operation.bias, y);
        d.write(out, d.index(batch, y, x), value);
      }
    }
  }

  Operation operation;
  Layout a;
  Layout b;
  Layout c;
  Layout d;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "refused by the emulator"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, current_device); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType scale) {
  const bool known =
      scale == CUDA_R_32F && (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32);
  return known ? create(handle, Operation{compute}) : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              std::size_t bytes) {
  auto& operation = behind<Operation>(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(operation.transposes[0], value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(operation.transposes[1], value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(operation.bias, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns, std::int64_t leading) {
  if (type != CUDA_R_32F && type != CUDA_R_16F && type != CUDA_R_16BF) return CUBLAS_STATUS_NOT_SUPPORTED;
  const Layout layout{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), 1, leading};
  return rows > 0 && columns > 0 && leading >= layout.rows ? create(handle, layout)
                                                           : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                std::size_t bytes) {
  auto& layout = behind<Layout>(handle);
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return assign(layout.batches, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return assign(layout.batch_stride, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return create(handle, Alignments{256, 256, 256, 256});
}

/// Its one algorithm takes no workspace and never splits a sum, so it meets every other preference.
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  const int matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  return matrix >= 0 && matrix < 4 ? assign(behind<Alignments>(handle)[matrix], value, bytes)
                                   : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) { return destroy<Operation>(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) { return destroy<Layout>(handle); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroy<Alignments>(handle);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  if (wanted < 1 || !Product(operation, {a, b, c, d}).is_valid()) return CUBLAS_STATUS_INVALID_VALUE;
  *results = {};
  std::memcpy(&results->algo, preference, sizeof(Alignments));
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  const cudaError_t status = runtime_call([&] {
    const Product product(operation, {a_layout, b_layout, c_layout, d_layout});
    require(product.is_valid() && behind<int>(handle) == current_device);
    const auto require_operand = [](const void* data, std::size_t bytes, std::size_t alignment) {
      require(is_device_memory(data, bytes) && reinterpret_cast<std::uintptr_t>(data) % alignment == 0);
    };
    Alignments promised;
    std::memcpy(&promised, algorithm, sizeof(promised));
    require_operand(a, product.a.bytes(), promised[0]);
    require_operand(b, product.b.bytes(), promised[1]);
    require_operand(c, product.c.bytes(), promised[2]);
    require_operand(d, product.d.bytes(), promised[3]);
    require_operand(workspace, workspace_bytes, 256);
    const std::int64_t bias_length = product.has(CUBLASLT_EPILOGUE_BIAS) ? product.d.rows : product.d.columns;
    if (!product.has(CUBLASLT_EPILOGUE_DEFAULT))
      require_operand(product.operation.bias, bias_length * product.d.element_bytes(), 16);

    const std::array scales{*static_cast<const float*>(alpha), *static_cast<const float*>(beta)};
    submit(stream, [=, device = current_device] {
      const DeviceAccess access(device);
      for (int batch = 0; batch < product.d.batches; ++batch)
        product.run(scales[0], scales[1], {a, b, c}, d, batch);
    });
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
