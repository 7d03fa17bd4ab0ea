#include "backend/cuda/lt_library.h"

#include "core/shared_library.h"

namespace halftape::cuda {

const LtLibrary& LtLibrary::get() {
  static const LtLibrary library;
  return library;
}

void* LtLibrary::find(const char* name) {
  return function_from(concat("libcublasLt.so.", CUBLAS_VER_MAJOR), name);
}

}  // namespace halftape::cuda
