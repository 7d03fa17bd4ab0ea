#pragma once

#include <dlfcn.h>

#include <string>

#include "core/check.h"

namespace halftape {

/// Loads the library if this is its first use, and keeps it for good.
inline void* function_from(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (function == nullptr) fail("cannot load ", library, ": ", dlerror());
  return function;
}

}  // namespace halftape
