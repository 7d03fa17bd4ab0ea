# Only the CPU back end sees Eigen and the host's vector instructions.
add_library(halftape_cpu OBJECT
  backend/cpu/attention.cpp backend/cpu/band.cpp backend/cpu/cell.cpp backend/cpu/channel_norm.cpp
  backend/cpu/convert.cpp backend/cpu/convolution.cpp backend/cpu/cumsum.cpp backend/cpu/depthwise.cpp
  backend/cpu/embedding.cpp backend/cpu/gemm.cpp backend/cpu/indexing.cpp backend/cpu/layer_norm.cpp backend/cpu/map.cpp
  backend/cpu/nf4.cpp backend/cpu/optimizer.cpp backend/cpu/pad.cpp backend/cpu/random.cpp backend/cpu/reduce.cpp
  backend/cpu/resample.cpp backend/cpu/rotary.cpp backend/cpu/row_product.cpp backend/cpu/softmax.cpp
  backend/cpu/sort.cpp backend/cpu/statistics.cpp backend/cpu/tile_product.cpp backend/cpu/window.cpp)
halftape_set_options(halftape_cpu)
halftape_use_internals(halftape_cpu)
halftape_use_eigen(halftape_cpu)
# The maths flags let loops vectorise, and leave NaN, infinity and the order of sums alone.
# Integer tensors wrap on overflow.
target_compile_options(halftape_cpu PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=fast -fwrapv)
halftape_set_visibility(halftape_cpu)
target_compile_definitions(halftape_cpu PRIVATE HALFTAPE_ONEDNN=$<BOOL:${HALFTAPE_ONEDNN}>)
if(HALFTAPE_ONEDNN)
  target_sources(halftape_cpu PRIVATE backend/cpu/onednn.cpp)
  target_include_directories(halftape_cpu SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
endif()

# This code runs once for a module or a step, not for each op, so a release builds it for size.
add_library(halftape_cold OBJECT
  core/log.cpp core/timer.cpp memory/bytes.cpp memory/host_capacity.cpp memory/messages.cpp memory/monitor.cpp
  array/backing_file.cpp ops/print.cpp interop/dlpack.cpp
  nn/adaptable.cpp nn/checkpointing.cpp nn/conv.cpp nn/homes.cpp nn/key_value_cache.cpp nn/layers.cpp nn/lazy.cpp
  nn/module.cpp nn/module_call.cpp nn/norms.cpp nn/recurrent.cpp nn/sequential.cpp nn/state_dict.cpp nn/transformer.cpp
  optim/gradient_norm.cpp optim/in_backward.cpp optim/lion.cpp optim/load.cpp optim/loss_scaler.cpp optim/optimizer.cpp
  optim/state.cpp optim/update_by_rule.cpp optim/update_fused.cpp optim/weight_average.cpp
  inspect/anomaly.cpp inspect/backward_hook.cpp inspect/call_stack.cpp inspect/flaws.cpp inspect/gradcheck.cpp
  inspect/gradient_histogram.cpp inspect/graphviz.cpp inspect/histogram.cpp inspect/table.cpp inspect/tape.cpp
  graph/assumptions.cpp graph/graph_memory.cpp graph/step_graph.cpp
  plan/block_times.cpp plan/describe.cpp plan/device.cpp plan/dry_run.cpp plan/holders.cpp plan/homes_search.cpp
  plan/links.cpp plan/outline.cpp plan/plan.cpp plan/planner.cpp plan/profile.cpp plan/recorder.cpp plan/refine.cpp
  plan/subject.cpp plan/units.cpp
  dist/data_parallel.cpp dist/group.cpp dist/roll_call.cpp dist/shards.cpp)
halftape_set_options(halftape_cold)
halftape_use_internals(halftape_cold)
halftape_set_visibility(halftape_cold)
target_link_libraries(halftape_cold PRIVATE OpenMP::OpenMP_CXX)
set(plain_release $<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>,$<NOT:$<BOOL:${HALFTAPE_SANITIZE}>>>)
target_compile_options(halftape_cold PRIVATE $<${plain_release}:-Os>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64|AMD64")
  # Or -Os copies every shape with `rep movs`, whose slow start costs a step of tiny ops a quarter more.
  target_compile_options(halftape_cold PRIVATE -mstringop-strategy=libcall)
endif()

add_library(halftape
  core/capture.cpp core/device.cpp core/dtype.cpp core/observer.cpp core/shape.cpp core/state.cpp core/tuning.cpp
  memory/claims.cpp memory/dry_pool.cpp memory/gaps.cpp memory/pool.cpp memory/pools.cpp memory/resources.cpp
  array/array.cpp array/away.cpp array/move.cpp array/storage.cpp array/visit.cpp
  backend/cell_work.cpp backend/channel_norm_work.cpp backend/copy.cpp backend/gemm.cpp backend/image_work.cpp
  backend/index_work.cpp backend/indexing.cpp backend/map.cpp backend/reduce.cpp backend/work.cpp
  autograd/backward.cpp autograd/engine.cpp autograd/grad.cpp autograd/hooks.cpp autograd/node.cpp autograd/saved.cpp
  autograd/tensor.cpp autograd/variables.cpp
  saving/casts.cpp saving/checkpoint.cpp saving/choices.cpp saving/offload.cpp saving/recipe.cpp saving/region.cpp
  saving/saving.cpp
  ops/attention.cpp ops/autocast_tensors.cpp ops/binary.cpp ops/channel_norm.cpp ops/conv2d.cpp ops/convert.cpp
  ops/convolver.cpp ops/cumsum.cpp ops/dropout.cpp ops/dtypes.cpp ops/elementwise_losses.cpp ops/embedding.cpp
  ops/factories.cpp ops/function.cpp ops/in_place.cpp ops/indexing.cpp ops/layer_norm.cpp ops/linear_cross_entropy.cpp
  ops/losses.cpp ops/masked_fill.cpp ops/matmul.cpp ops/nf4.cpp ops/op.cpp ops/pad.cpp ops/pieces.cpp ops/pooling.cpp
  ops/rearrange.cpp ops/recurrence.cpp ops/reductions.cpp ops/resample.cpp ops/rotary.cpp
  ops/sliced_head.cpp ops/softmax.cpp ops/statistics.cpp ops/swiglu.cpp ops/tables.cpp ops/unary.cpp
  ops/view_gradient.cpp ops/views.cpp ops/window.cpp
  plan/routes.cpp plan/solver.cpp plan/stretches.cpp
  interop/async_resource.cpp)
halftape_library(halftape halftape)
halftape_add_isolated(halftape halftape_cpu)
target_sources(halftape PRIVATE $<TARGET_OBJECTS:halftape_cold>)
# Or no public function could be inlined into another, and a tiny op is mostly such calls.
target_compile_options(halftape PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
# The loops are all in the back ends. Here -O3 would only make the library larger and its build slower.
target_compile_options(halftape PRIVATE $<${plain_release}:-O2>)
target_link_libraries(halftape PRIVATE OpenMP::OpenMP_CXX)
if(HALFTAPE_ONEDNN)
  target_link_libraries(halftape PRIVATE ${ONEDNN_LIBRARY})
endif()
if(HALFTAPE_BACKTRACE)
  # By its path, since the folder is the compiler's own and other tools must not search it.
  target_compile_definitions(halftape_cold PRIVATE HALFTAPE_BACKTRACE_H="${BACKTRACE_HEADER}")
  target_link_libraries(halftape PRIVATE backtrace)
endif()

if(HALFTAPE_CUDA)
  add_subdirectory(${PROJECT_SOURCE_DIR}/kernels kernels)
  target_sources(halftape PRIVATE
    core/gpu_cuda.cpp backend/cuda/cuda.cpp backend/cuda/gemm.cpp backend/cuda/lt_library.cpp
    backend/cuda/lt_product.cpp
    $<TARGET_OBJECTS:halftape_kernels>)
  target_link_libraries(halftape PRIVATE CUDA::cudart $<BUILD_INTERFACE:CUDA::nvtx3> ${CMAKE_DL_LIBS})
else()
  target_sources(halftape PRIVATE core/gpu_absent.cpp)
endif()

if(HALFTAPE_DIST)
  add_subdirectory(dist)
endif()

if(NOT HALFTAPE_TRAIN)
  return()
endif()

find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
# Debian gives neither of these a CMake package, so a static consumer links the files found here.
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

add_library(halftape_train
  io/crc32c.cpp io/file.cpp io/folder_update.cpp io/http.cpp io/hub.cpp io/hub_cache.cpp io/hub_server.cpp io/json.cpp
  io/npy.cpp io/perfetto.cpp io/plan_file.cpp io/safetensors.cpp io/token_file.cpp
  config/config.cpp config/edit.cpp config/json_events.cpp config/nearest.cpp config/node.cpp config/resolver.cpp
  config/yaml.cpp
  tracking/json_lines.cpp tracking/run.cpp tracking/tensorboard.cpp
  text/added_tokens.cpp text/answers.cpp text/bpe.cpp text/byte_alphabet.cpp text/character_classes.cpp text/chat.cpp
  text/chat_files.cpp text/chat_template.cpp text/corpus.cpp text/decoder.cpp text/jinja/access.cpp text/jinja/call.cpp
  text/jinja/evaluator.cpp text/jinja/filters.cpp text/jinja/from_json.cpp text/jinja/globals.cpp text/jinja/lexer.cpp
  text/jinja/methods.cpp text/jinja/operators.cpp text/jinja/parser.cpp text/jinja/print.cpp text/jinja/template.cpp
  text/jinja/tests.cpp text/jinja/text.cpp text/jinja/value.cpp text/merges.cpp text/nfc.cpp text/normalizer.cpp
  text/packing.cpp text/pattern.cpp text/pattern_dialect.cpp text/piece.cpp text/pipeline.cpp text/pre_tokenizer.cpp
  text/read_pipeline.cpp text/record_dataset.cpp text/record_file.cpp text/record_formats.cpp text/text_file.cpp
  text/token_spool.cpp text/tokenized_text.cpp text/tokenizer.cpp text/tokenizer_json.cpp text/utf8.cpp
  text/vocabulary.cpp
  models/companions.cpp models/generate.cpp models/gpt.cpp models/gpt2_folder.cpp models/hugging_face.cpp
  models/language_model.cpp models/llama.cpp models/llama_folder.cpp models/lora.cpp models/merge.cpp models/peft.cpp
  models/quantized.cpp models/rope.cpp models/source.cpp
  train/dataset.cpp train/trainer.cpp train/training_state.cpp
  registry/instantiate.cpp registry/module_targets.cpp registry/targets.cpp registry/value.cpp
  job/budget.cpp job/compose.cpp job/data.cpp job/job.cpp job/job_planner.cpp job/out_folder.cpp job/parts.cpp
  job/plan_job.cpp job/rehearsal.cpp job/remedies.cpp job/sample.cpp job/settings.cpp job/sweep.cpp
  report/charts.cpp report/svg.cpp report/sweep_report.cpp)
halftape_library(halftape_train train)
# yaml-cpp renamed its target in 0.8.
target_link_libraries(halftape_train PUBLIC halftape PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
target_include_directories(halftape_train SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(halftape_train PRIVATE CURL::libcurl OpenSSL::Crypto ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

add_executable(halftape_program
  cli/cards.cpp cli/completion.cpp cli/default_text.cpp cli/eval.cpp cli/examples.cpp cli/flags.cpp cli/generate.cpp
  cli/info.cpp cli/interrupts.cpp cli/job_flags.cpp cli/main.cpp cli/merge.cpp cli/model_flags.cpp cli/plan.cpp
  cli/progress_bar.cpp cli/ranks.cpp cli/summary.cpp cli/sweep.cpp cli/tokenize.cpp cli/train.cpp)
set_target_properties(halftape_program PROPERTIES OUTPUT_NAME halftape)
halftape_set_options(halftape_program)
halftape_use_internals(halftape_program)
target_compile_definitions(halftape_program PRIVATE HALFTAPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(halftape_program PRIVATE
  halftape::train halftape::dist CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)

# These two are mostly parsers, in which a run spends no time and a higher level would spend minutes.
foreach(target halftape_train halftape_program)
  target_compile_options(${target} PRIVATE $<IF:$<OR:$<BOOL:${HALFTAPE_SANITIZE}>,$<CONFIG:Debug>>,-O0,-O1>)
endforeach()
