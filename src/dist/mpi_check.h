#pragma once

#include <mpi.h>

#include <array>

#include "core/check.h"

namespace halftape::dist {

inline void check_mpi(int status, const char* what) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI failed in ", what, ": ", text.data());
}

}  // namespace halftape::dist
