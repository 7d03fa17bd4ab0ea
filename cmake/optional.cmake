# The dependencies that are used where they are installed. Setting an option to OFF does without one.

# oneDNN's own CMake package insists on whatever GPU runtime it was built with, which we do not use.
find_path(ONEDNN_INCLUDE_DIR dnnl.hpp)
find_library(ONEDNN_LIBRARY dnnl)
set(onednn_usable OFF)
if(ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64|AMD64")
  # Any other runtime would bring a second pool of threads.
  file(STRINGS ${ONEDNN_INCLUDE_DIR}/oneapi/dnnl/dnnl_config.h runtime REGEX "^#define DNNL_CPU_THREADING_RUNTIME")
  if(runtime MATCHES "_(OMP|SEQ)$")
    set(onednn_usable ON)
  endif()
endif()
cmake_dependent_option(HALFTAPE_ONEDNN "Use oneDNN for the CPU matmuls that it does faster" ON onednn_usable OFF)

# Debian's and Ubuntu's GCC come with libbacktrace.
find_file(BACKTRACE_HEADER backtrace.h PATHS ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES} NO_DEFAULT_PATH)
find_library(BACKTRACE_LIBRARY backtrace PATHS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH)
cmake_dependent_option(HALFTAPE_BACKTRACE "Give source lines in anomaly mode" ON "BACKTRACE_HEADER;BACKTRACE_LIBRARY" OFF)

if(HALFTAPE_DIST AND (HALFTAPE_MPI OR NOT DEFINED HALFTAPE_MPI))
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS CXX)
endif()
cmake_dependent_option(HALFTAPE_MPI "Run data parallel over MPI" ON "HALFTAPE_DIST;MPI_CXX_FOUND" OFF)

if(HALFTAPE_CUDA AND HALFTAPE_MPI)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
cmake_dependent_option(HALFTAPE_NCCL "Use NCCL between GPUs" ON "HALFTAPE_CUDA;HALFTAPE_MPI;NCCL_INCLUDE_DIR" OFF)
