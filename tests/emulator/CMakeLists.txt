find_package(Boost REQUIRED CONFIG COMPONENTS context)

function(halftape_emulator_target target)
  halftape_set_options(${target})
  halftape_use_internals(${target})
  # This folder comes first, for its kernels/ptx.cuh.
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tests)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(${target} PRIVATE HALFTAPE_SANITIZE=$<BOOL:${HALFTAPE_SANITIZE}>)
  target_compile_options(${target} PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
endfunction()

add_library(halftape_emulator_runtime OBJECT
  allocations.cpp cublas_lt.cpp devices.cpp grid.cpp guarded_memory.cpp streams.cpp warp.cpp)
halftape_emulator_target(halftape_emulator_runtime)
# The sanitizers are for the kernels. In the scheduler and the matmul they would only take time.
target_compile_options(halftape_emulator_runtime PRIVATE -O2 -fno-sanitize=all)
target_link_libraries(halftape_emulator_runtime PUBLIC Boost::context)

get_target_property(kernels halftape_kernels SOURCES)
list(TRANSFORM kernels PREPEND ${PROJECT_SOURCE_DIR}/kernels/)
add_library(halftape_emulator_kernels OBJECT ${kernels})
halftape_emulator_target(halftape_emulator_kernels)
target_link_libraries(halftape_emulator_kernels PRIVATE Boost::headers)
target_compile_options(halftape_emulator_kernels PRIVATE -O1 -include ${CMAKE_CURRENT_SOURCE_DIR}/builtins.h)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX UNITY_GROUP plain)
# The two kinds of attention use the same names.
list(FILTER kernels INCLUDE REGEX /flash_[^/]+$)
set_source_files_properties(${kernels} PROPERTIES UNITY_GROUP flash)
set_target_properties(halftape_emulator_kernels PROPERTIES UNITY_BUILD_MODE GROUP)

# A program that links this runs on the emulator. The linker takes objects before libraries, so these win over
# nvcc's kernels and the CUDA runtime. And the program takes cuBLASLt's name, so dlopen finds it already loaded.
add_library(halftape_emulator INTERFACE)
target_link_libraries(halftape_emulator INTERFACE
  $<TARGET_OBJECTS:halftape_emulator_runtime> $<TARGET_OBJECTS:halftape_emulator_kernels> Boost::context)
target_link_options(halftape_emulator INTERFACE
  LINKER:-soname,libcublasLt.so.${CUDAToolkit_VERSION_MAJOR} LINKER:--export-dynamic-symbol=cublasLt*)
add_dependencies(halftape_emulator halftape_emulator_runtime halftape_emulator_kernels)

add_executable(halftape_emulator_tests emulator_test.cpp)
halftape_emulator_target(halftape_emulator_tests)
target_compile_options(halftape_emulator_tests PRIVATE -O0)
target_link_libraries(halftape_emulator_tests PRIVATE halftape_emulator_runtime GTest::gmock_main)
gtest_discover_tests(halftape_emulator_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES LABELS emulator)

if(HALFTAPE_EMULATE)
  target_link_libraries(halftape INTERFACE halftape_emulator)
  add_dependencies(halftape_tests halftape_emulator_tests)
else()
  # The whole suite, linked a second time.
  add_executable(halftape_emulated_tests $<TARGET_OBJECTS:halftape_tests> $<TARGET_OBJECTS:halftape_test_support>)
  halftape_set_options(halftape_emulated_tests)
  get_target_property(libraries halftape_tests LINK_LIBRARIES)
  set_property(TARGET halftape_emulated_tests PROPERTY LINK_LIBRARIES halftape_emulator ${libraries})
endif()

function(halftape_emulate_cases name filter environment)
  set(properties LABELS emulator TIMEOUT 1200 ENVIRONMENT ${environment}
    ENVIRONMENT_MODIFICATION CUDA_VISIBLE_DEVICES=unset:)
  if(HALFTAPE_EMULATE)
    # In one process, since a sanitized one is slow to start.
    add_test(NAME ${name} COMMAND halftape_tests --gtest_brief=1 --gtest_filter=${filter})
    set_tests_properties(${name} PROPERTIES ${properties})
  else()
    gtest_discover_tests(halftape_emulated_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
      TEST_PREFIX ${name}. TEST_FILTER ${filter} PROPERTIES ${properties})
  endif()
endfunction()

# Without the pool each tensor has guard pages of its own. But a graph needs the pool, and only with it can whole steps
# reuse memory too early.
set(whole_steps Graphs.*/cuda:HostThreads.*/cuda:Offload.*/cuda:PlannerOn*/cuda:Training*/cuda)
halftape_emulate_cases(Emulated */cuda:TwoGpus*-${whole_steps} HALFTAPE_NO_POOL=1)
halftape_emulate_cases(EmulatedWithPool ${whole_steps} HALFTAPE_NO_POOL=0)
halftape_emulate_cases(EmulatedPascal OldGpu.* EMULATED_CAPABILITY=61)
