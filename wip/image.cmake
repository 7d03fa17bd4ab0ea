list(APPEND wip_core ops/convolver.cpp ops/pad.cpp ops/resample.cpp)     # relative to src/
list(APPEND wip_cpu backend/cpu/convolution.cpp backend/cpu/depthwise.cpp backend/cpu/pad.cpp backend/cpu/resample.cpp)      # relative to src/
list(APPEND wip_kernels depthwise.cu pad.cu resample.cu)  # relative to kernels/
list(APPEND wip_tests ops/resample_test.cpp)    # relative to tests/
function(wip_programs_image)  # examples and benchmarks, with paths from the root
  if(TARGET few_objects)
    target_sources(few_objects PRIVATE tests/ops/conv_test.cpp)
  endif()
endfunction()
