list(APPEND wip_core)     # relative to src/
list(APPEND wip_cpu)      # relative to src/
list(APPEND wip_kernels)  # relative to kernels/
list(APPEND wip_tests)    # relative to tests/
function(wip_programs_norm)  # examples and benchmarks, with paths from the root
endfunction()
