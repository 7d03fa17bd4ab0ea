# The flags that every target of this project is built with.
function(halftape_set_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wpedantic>)
  # A parent project that names no build type would otherwise get kernels that are not optimised.
  target_compile_options(${target} PRIVATE "$<$<CONFIG:>:-O3;-DNDEBUG>")
  # A parent's -ffast-math would remove the tests for infinity by which the loss scaler finds an overflow.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math>)
  # In a unity build, GCC takes each source file for a header.
  target_compile_options(${target} PRIVATE $<$<AND:$<BOOL:${CMAKE_UNITY_BUILD}>,$<CXX_COMPILER_ID:GNU>>:-Wno-subobject-linkage>)
  if(HALFTAPE_WERROR)
    set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ON)
  endif()
  if(HALFTAPE_SANITIZE)
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${sanitizers}>")
    target_compile_definitions(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:_GLIBCXX_ASSERTIONS>)
    target_link_options(${target} PUBLIC ${sanitizers})
  endif()
endfunction()

# For code inside the library, or that looks inside it.
function(halftape_use_internals target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${target} PRIVATE HALFTAPE_CUDA=$<BOOL:${HALFTAPE_CUDA}>)
endfunction()

if(NOT HALFTAPE_CPU_ARCH STREQUAL portable AND NOT (HALFTAPE_CPU_ARCH STREQUAL native AND CMAKE_CROSSCOMPILING))
  set(halftape_march -march=${HALFTAPE_CPU_ARCH})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64|AMD64")
  set(halftape_march -march=x86-64-v3)
else()
  set(halftape_march "")  # The compiler's baseline, which on 64-bit Arm has NEON.
endif()

# Eigen, with OpenMP and the chosen processor's vector instructions.
function(halftape_use_eigen target)
  target_link_libraries(${target} PRIVATE Eigen3::Eigen OpenMP::OpenMP_CXX)
  # Eigen's packets carry attributes that templates drop, and GCC 12 takes the deliberately undefined
  # registers in its own AVX-512 header for bugs.
  target_compile_options(${target} PRIVATE ${halftape_march} -Wno-ignored-attributes
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")
endfunction()

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(OpenMP REQUIRED COMPONENTS CXX)
if(HALFTAPE_CUDA)
  enable_language(CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
endif()
