list(APPEND wip_core ops/elementwise_losses.cpp ops/statistics.cpp)     # relative to src/
list(APPEND wip_cpu backend/cpu/statistics.cpp)      # relative to src/
list(APPEND wip_kernels statistics.cu)  # relative to kernels/
list(APPEND wip_tests ops/maths_test.cpp ops/losses_test.cpp)    # relative to tests/
function(wip_programs_maths)  # examples and benchmarks, with paths from the root
endfunction()
