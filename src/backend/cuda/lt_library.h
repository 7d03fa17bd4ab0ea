#pragma once

#include <cublasLt.h>

namespace halftape::cuda {

/// cuBLASLt, loaded by the first matmul on a GPU. Loading it costs 200 MB of host memory and 0.15 s, which a
/// dry run or a run on the CPU should not pay.
struct LtLibrary {
  static const LtLibrary& get();
  static void* find(const char* name);

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define HT_LT_FUNCTION(member, name) \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(find(#name))
  HT_LT_FUNCTION(create, cublasLtCreate);
  HT_LT_FUNCTION(status_text, cublasLtGetStatusString);
  HT_LT_FUNCTION(create_operation, cublasLtMatmulDescCreate);
  HT_LT_FUNCTION(set_operation, cublasLtMatmulDescSetAttribute);
  HT_LT_FUNCTION(destroy_operation, cublasLtMatmulDescDestroy);
  HT_LT_FUNCTION(create_layout, cublasLtMatrixLayoutCreate);
  HT_LT_FUNCTION(set_layout, cublasLtMatrixLayoutSetAttribute);
  HT_LT_FUNCTION(destroy_layout, cublasLtMatrixLayoutDestroy);
  HT_LT_FUNCTION(create_preference, cublasLtMatmulPreferenceCreate);
  HT_LT_FUNCTION(set_preference, cublasLtMatmulPreferenceSetAttribute);
  HT_LT_FUNCTION(destroy_preference, cublasLtMatmulPreferenceDestroy);
  HT_LT_FUNCTION(suggest_algorithms, cublasLtMatmulAlgoGetHeuristic);
  HT_LT_FUNCTION(get_algorithm, cublasLtMatmulAlgoConfigGetAttribute);
  HT_LT_FUNCTION(matmul, cublasLtMatmul);
#undef HT_LT_FUNCTION
  // NOLINTEND(bugprone-macro-parentheses)
};

}  // namespace halftape::cuda
