include(${PROJECT_SOURCE_DIR}/cmake/architectures.cmake)

add_library(halftape_kernels OBJECT
  attention.cu band.cu cell.cu channel_norm.cu counting.cu cumsum.cu depthwise.cu embedding.cu flash_attention.cu
  flash_attention_grad.cu gather.cu layer_norm.cu layer_norm_walked.cu map.cu nf4.cu optimizer.cu pad.cu random.cu
  reduce.cu resample.cu rotary.cu scatter.cu softmax.cu sort.cu statistics.cu window.cu)
halftape_use_internals(halftape_kernels)
set_target_properties(halftape_kernels PROPERTIES
  CUDA_ARCHITECTURES "${architectures}"
  CUDA_RUNTIME_LIBRARY Shared
  POSITION_INDEPENDENT_CODE ON
  UNITY_BUILD OFF
  COMPILE_WARNING_AS_ERROR "${HALFTAPE_WERROR}")
# CMake 3.25.1 refuses CUDA_STANDARD 20. Relaxed constexpr lets kernels use std::array and the specs' helpers.
target_compile_options(halftape_kernels PRIVATE -std=c++20 --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra)
# What the language models train with must stay in registers.
set_source_files_properties(embedding.cu flash_attention.cu flash_attention_grad.cu layer_norm.cu map.cu optimizer.cu
  nf4.cu reduce.cu rotary.cu softmax.cu PROPERTIES COMPILE_OPTIONS -Xptxas=--warn-on-spills)
# The machine code is most of the library, and nvcc compresses only the PTX unless asked.
target_compile_options(halftape_kernels PRIVATE -Xfatbin=-compress-all)
# This mode is slower to build, and only the drivers of CUDA 13 are all sure to read it.
if(HALFTAPE_CUDA_ARCHITECTURES STREQUAL "all" AND CUDAToolkit_VERSION_MAJOR GREATER_EQUAL 13)
  target_compile_options(halftape_kernels PRIVATE --compress-mode=size)
endif()
set_target_properties(halftape_kernels PROPERTIES CUDA_VISIBILITY_PRESET hidden)

if(HALFTAPE_EMULATE)
  # This target then has no objects. tests/emulator compiles the same files for the host.
  get_target_property(sources halftape_kernels SOURCES)
  set_source_files_properties(${sources} PROPERTIES HEADER_FILE_ONLY ON)
  set_target_properties(halftape_kernels PROPERTIES LINKER_LANGUAGE CXX)
endif()
