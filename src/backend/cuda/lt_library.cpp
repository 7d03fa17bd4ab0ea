#include "backend/cuda/lt_library.h"

#include <dlfcn.h>

#include "core/check.h"

namespace halftape::cuda {

const LtLibrary& LtLibrary::get() {
  static const LtLibrary library;
  return library;
}

void* LtLibrary::find(const char* name) {
  void* library = dlopen(concat("libcublasLt.so.", CUBLAS_VER_MAJOR).c_str(), RTLD_LAZY);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) fail("cannot load cuBLASLt: ", dlerror());
  return function;
}

}  // namespace halftape::cuda
