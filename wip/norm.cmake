list(APPEND wip_core backend/channel_norm_work.cpp ops/channel_norm.cpp nn/norms.cpp)     # relative to src/
list(APPEND wip_cpu backend/cpu/channel_norm.cpp)      # relative to src/
list(APPEND wip_kernels channel_norm.cu)  # relative to kernels/
list(APPEND wip_tests ops/channel_norm_test.cpp nn/norms_test.cpp plan/resnet_test.cpp)    # relative to tests/
function(wip_programs_norm)  # examples and benchmarks, with paths from the root
  find_package(ZLIB REQUIRED)
  add_executable(halftape_resnet examples/resnet.cpp)
  halftape_set_options(halftape_resnet)
  target_compile_options(halftape_resnet PRIVATE -O0)
  target_link_libraries(halftape_resnet PRIVATE halftape::train ZLIB::ZLIB)

  # Run by interop/resnet.py.
  add_executable(halftape_resnet_steps tests/interop/resnet.cpp)
  halftape_set_options(halftape_resnet_steps)
  target_include_directories(halftape_resnet_steps PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(halftape_resnet_steps PRIVATE -O0)
  target_link_libraries(halftape_resnet_steps PRIVATE halftape::train)

  # Run by resnet_beside_pytorch.py.
  add_executable(halftape_bench_resnet bench/resnet.cpp)
  halftape_set_options(halftape_bench_resnet)
  target_include_directories(halftape_bench_resnet PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(halftape_bench_resnet PRIVATE halftape::halftape)
endfunction()
