find_package(GTest REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

function(halftape_test_target target)
  halftape_set_options(${target})
  halftape_use_internals(${target})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_definitions(${target} PRIVATE
    HALFTAPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}" HALFTAPE_PROGRAM="$<TARGET_FILE:halftape_program>")
  # Optimising the tests themselves would double the build and gain nothing.
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE halftape::train GTest::gmock_main nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
  add_dependencies(${target} halftape_program)
endfunction()

add_library(halftape_test_support OBJECT support/reference.cpp support/tensors.cpp)
halftape_test_target(halftape_test_support)

add_executable(halftape_tests $<TARGET_OBJECTS:halftape_test_support>
  core/device_test.cpp core/timer_test.cpp
  memory/monitor_test.cpp memory/pool_test.cpp
  backend/cast_test.cpp backend/math_test.cpp backend/sizes_test.cpp backend/threads_test.cpp backend/tuning_test.cpp
  autograd/autocast_test.cpp autograd/tape_test.cpp
  saving/checkpoint_test.cpp saving/homes_test.cpp saving/ownership_test.cpp saving/region_test.cpp
  saving/saving_test.cpp
  graph/step_graph_test.cpp
  ops/channel_norm_test.cpp ops/conv_test.cpp ops/decoder_test.cpp ops/image_cases.cpp ops/index_cases.cpp
  ops/indexing_test.cpp ops/losses_test.cpp ops/maths_cases.cpp ops/maths_test.cpp ops/norm_cases.cpp
  ops/numerics_test.cpp ops/reference_test.cpp ops/resample_test.cpp ops/shape_cases.cpp ops/tables_test.cpp
  ops/tensor_test.cpp ops/views_test.cpp
  nn/checkpointing_test.cpp nn/lazy_test.cpp nn/modules_test.cpp nn/norms_test.cpp nn/recurrent_test.cpp
  nn/state_dict_test.cpp
  optim/formats_test.cpp optim/homes_test.cpp optim/in_backward_test.cpp optim/load_test.cpp optim/loss_scaler_test.cpp
  optim/optimizer_test.cpp optim/rule_test.cpp
  cli/budget_test.cpp cli/card_test.cpp cli/config_test.cpp cli/fine_tune_test.cpp cli/formats_test.cpp
  cli/program_test.cpp cli/resume_test.cpp
  plan/device_test.cpp plan/dry_run_test.cpp plan/planner_test.cpp plan/promises_test.cpp plan/regions_test.cpp
  plan/resnet_test.cpp plan/solver_test.cpp
  dist/threads_test.cpp
  io/files_test.cpp io/locale_test.cpp io/safetensors_test.cpp
  config/config_test.cpp config/instantiate_test.cpp config/json_test.cpp
  text/chat_test.cpp text/records_test.cpp text/tokenizer_file_test.cpp text/tokenizer_test.cpp
  tracking/tracking_test.cpp
  models/families_test.cpp models/lora_test.cpp models/nf4_test.cpp
  train/dataset_test.cpp train/hugging_face_test.cpp train/trainer_test.cpp train/training_state_test.cpp)
halftape_test_target(halftape_tests)
target_link_libraries(halftape_tests PRIVATE $<$<BOOL:${HALFTAPE_CUDA}>:CUDA::cudart>)
gtest_discover_tests(halftape_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

# The hub's tests start local servers. Their library's header brings many macros, so it stays out of unity files.
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
target_sources(halftape_tests PRIVATE io/hub_test.cpp)
set_source_files_properties(io/hub_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(halftape_tests PRIVATE OpenSSL::Crypto PkgConfig::httplib)

# A shared library hides the template engine.
if(NOT BUILD_SHARED_LIBS)
  target_sources(halftape_tests PRIVATE text/jinja_test.cpp)
endif()

add_subdirectory(inspect)
add_subdirectory(random)
add_subdirectory(fuzz)

# halftape as a guest in another program.
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
set(embedding_tests embedding/concurrency_test.cpp embedding/dlpack_test.cpp embedding/host_memory_test.cpp)
if(HALFTAPE_CUDA)
  list(APPEND embedding_tests embedding/host_cuda_test.cpp)
endif()
target_sources(halftape_tests PRIVATE ${embedding_tests})
target_include_directories(halftape_tests SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})

# The same over the core alone, so that ThreadSanitizer's build is short.
add_executable(halftape_embedding_tests EXCLUDE_FROM_ALL ${embedding_tests} support/tensors.cpp)
halftape_set_options(halftape_embedding_tests)
target_include_directories(halftape_embedding_tests PRIVATE .)
target_include_directories(halftape_embedding_tests SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_compile_definitions(halftape_embedding_tests PRIVATE HALFTAPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(halftape_embedding_tests PRIVATE -O0)
target_link_libraries(halftape_embedding_tests PRIVATE
  halftape::halftape GTest::gmock_main $<$<BOOL:${HALFTAPE_CUDA}>:CUDA::cudart>)
set_target_properties(halftape_embedding_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)

if(BUILD_SHARED_LIBS)
  # These call internals that a shared library hides.
  set_source_files_properties(io/files_test.cpp memory/monitor_test.cpp plan/solver_test.cpp
    tracking/tracking_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()

if(HALFTAPE_MPI)
  set(two_ranks env OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_pml=ob1 ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2)
  list(JOIN two_ranks " " command)
  target_sources(halftape_tests PRIVATE cli/ranks_test.cpp)
  target_compile_definitions(halftape_tests PRIVATE HALFTAPE_TWO_RANKS="${command}")

  add_executable(halftape_rank_tests $<TARGET_OBJECTS:halftape_test_support> dist/ranks_test.cpp)
  halftape_test_target(halftape_rank_tests)
  target_link_libraries(halftape_rank_tests PRIVATE halftape::dist)
  add_test(NAME Ranks COMMAND ${two_ranks} $<TARGET_FILE:halftape_rank_tests> --gtest_brief=1)
  set_tests_properties(Ranks PROPERTIES TIMEOUT 300)
endif()

if(HALFTAPE_NCCL)
  add_library(halftape_nccl_stand_in SHARED dist/nccl_stand_in.cpp)
  halftape_set_options(halftape_nccl_stand_in)
  target_include_directories(halftape_nccl_stand_in SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(halftape_nccl_stand_in PRIVATE CUDA::cudart MPI::MPI_CXX)
  set_target_properties(halftape_nccl_stand_in PROPERTIES OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY stand-in)
endif()

# Run by `./run test --full`.
add_executable(halftape_slow_tests $<TARGET_OBJECTS:halftape_test_support> slow/large_test.cpp slow/targets_test.cpp)
halftape_test_target(halftape_slow_tests)
add_dependencies(halftape_slow_tests halftape_fashion_mnist halftape_resnet halftape_simulation halftape_unet)

# Run by interop/check.py.
add_executable(halftape_logits interop/logits.cpp)
halftape_set_options(halftape_logits)
target_link_libraries(halftape_logits PRIVATE halftape::train)

# Run by interop/resnet.py.
add_executable(halftape_resnet_steps interop/resnet.cpp)
halftape_set_options(halftape_resnet_steps)
target_include_directories(halftape_resnet_steps PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(halftape_resnet_steps PRIVATE -O0)
target_link_libraries(halftape_resnet_steps PRIVATE halftape::train)

# Run by interop/tokenizers_check.py.
add_executable(halftape_tokenize interop/tokenize.cpp)
halftape_set_options(halftape_tokenize)
target_compile_options(halftape_tokenize PRIVATE -O1)
target_link_libraries(halftape_tokenize PRIVATE halftape::train)

# A shared library would keep its own kernels, whatever the program brings.
if(HALFTAPE_CUDA AND NOT BUILD_SHARED_LIBS)
  add_subdirectory(emulator)
endif()
