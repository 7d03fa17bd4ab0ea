list(APPEND wip_core backend/indexing.cpp backend/index_work.cpp
  ops/cumsum.cpp ops/indexing.cpp ops/masked_fill.cpp ops/rearrange.cpp)
list(APPEND wip_cpu backend/cpu/band.cpp backend/cpu/cumsum.cpp backend/cpu/indexing.cpp backend/cpu/sort.cpp)
list(APPEND wip_kernels band.cu cumsum.cu gather.cu scatter.cu sort.cu)
list(APPEND wip_tests ops/indexing_test.cpp)
function(wip_programs_index)  # examples and benchmarks, with paths from the root
endfunction()
