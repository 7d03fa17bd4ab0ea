add_executable(halftape_mixed_precision mixed_precision.cpp)
halftape_set_options(halftape_mixed_precision)
target_link_libraries(halftape_mixed_precision PRIVATE halftape::halftape)

add_test(NAME Examples.MixedPrecision COMMAND halftape_mixed_precision)
set_tests_properties(Examples.MixedPrecision PROPERTIES PASS_REGULAR_EXPRESSION "step 100: loss 0\\.")

find_package(ZLIB REQUIRED)
add_executable(halftape_fashion_mnist fashion_mnist.cpp)
halftape_set_options(halftape_fashion_mnist)
target_link_libraries(halftape_fashion_mnist PRIVATE halftape::halftape ZLIB::ZLIB)

# An example with kernels, built as PTX, which any supported GPU can run.
function(halftape_cuda_example name)
  set(target halftape_${name})
  add_executable(${target} ${name}.cu)
  target_link_libraries(${target} PRIVATE halftape::halftape)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  if(HALFTAPE_CUDA)
    set_target_properties(${target} PROPERTIES
      CUDA_ARCHITECTURES 75-virtual CUDA_RUNTIME_LIBRARY Shared COMPILE_WARNING_AS_ERROR "${HALFTAPE_WERROR}")
    target_compile_options(${target} PRIVATE -std=c++20 --extended-lambda -Xcompiler=-Wall,-Wextra)
  else()
    set_source_files_properties(${name}.cu PROPERTIES LANGUAGE CXX)
    halftape_set_options(${target})
  endif()
endfunction()

halftape_cuda_example(own_engine)
add_test(NAME Examples.OwnEngine COMMAND halftape_own_engine)
if(HALFTAPE_CUDA)
  halftape_cuda_example(custom_op)
  add_test(NAME Examples.CustomOp COMMAND halftape_custom_op)
endif()
