# The suite replays the seeds through each target. One of them calls internals that a shared library hides.
if(BUILD_SHARED_LIBS)
  return()
endif()
target_sources(halftape_tests PRIVATE finds_test.cpp replay_test.cpp
  config_target.cpp jinja_target.cpp models_target.cpp plan_target.cpp records_target.cpp safetensors_target.cpp
  sizes_target.cpp tokenizer_target.cpp tokens_target.cpp)

# The fuzzers, which `run` builds. Clang compiles the parsers again with coverage and sanitizers, and the rest comes
# from the ordinary libraries. A parser takes the place of its copy, so it must hold no state.
set(HALFTAPE_FUZZ_COMPILER clang++ CACHE STRING "The Clang that builds the fuzzers")
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
set(includes ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
set(libraries $<TARGET_FILE:halftape_train> $<TARGET_FILE:halftape> ${OpenMP_CXX_LIBRARIES} -lyaml-cpp -lcurl -lcrypto)
list(APPEND includes ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
list(APPEND libraries ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
if(HALFTAPE_ONEDNN)
  list(APPEND libraries ${ONEDNN_LIBRARY})
endif()
if(HALFTAPE_BACKTRACE)
  list(APPEND libraries ${BACKTRACE_LIBRARY})
endif()
if(HALFTAPE_CUDA)
  list(APPEND libraries $<TARGET_FILE:CUDA::cudart> -Wl,-rpath,$<TARGET_FILE_DIR:CUDA::cudart>)
endif()

# The arguments after `source` are flags.
function(halftape_fuzz_object object source)
  add_custom_command(OUTPUT ${object}
    COMMAND ${HALFTAPE_FUZZ_COMPILER} -std=c++20 -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers} ${ARGN}
      "-I$<JOIN:${includes},;-I>" -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source} DEPFILE ${object}.d COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

set(config_parsers config/config config/edit config/json_events config/nearest config/node config/resolver config/yaml
  io/file)
set(jinja_parsers text/jinja/access text/jinja/call text/jinja/evaluator text/jinja/filters text/jinja/from_json
  text/jinja/globals text/jinja/lexer text/jinja/methods text/jinja/operators text/jinja/parser text/jinja/print
  text/jinja/template text/jinja/tests text/jinja/text text/jinja/value text/utf8)
set(models_parsers models/gpt2_folder models/llama models/llama_folder models/peft models/rope)
set(plan_parsers io/plan_file plan/plan plan/describe plan/subject nn/sequential core/device io/json io/file)
set(records_parsers text/packing text/record_dataset text/record_file text/record_formats text/token_spool io/file)
set(safetensors_parsers io/safetensors core/shape io/json io/folder_update io/file)
set(sizes_parsers memory/bytes)
set(tokenizer_parsers text/added_tokens text/bpe text/byte_alphabet text/character_classes text/decoder text/merges
  text/nfc text/normalizer text/pattern text/pattern_dialect text/piece text/pipeline text/pre_tokenizer
  text/read_pipeline text/text_file text/tokenizer text/tokenizer_json text/utf8 text/vocabulary io/file)
set(tokens_parsers io/token_file io/npy train/dataset core/shape io/crc32c io/file)

set(here ${CMAKE_CURRENT_BINARY_DIR})
set(compiled "")
foreach(name config jinja models plan records safetensors sizes tokenizer tokens)
  set(objects ${here}/${name}_entry.o ${here}/${name}_target.o)
  halftape_fuzz_object(${here}/${name}_entry.o ${CMAKE_CURRENT_SOURCE_DIR}/entry.cpp -DHALFTAPE_FUZZ_TARGET=try_${name})
  halftape_fuzz_object(${here}/${name}_target.o ${CMAKE_CURRENT_SOURCE_DIR}/${name}_target.cpp
    -DHALFTAPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  set(parser_objects "")
  foreach(parser ${${name}_parsers})
    string(REPLACE / _ object ${parser}.o)
    if(NOT parser IN_LIST compiled)
      list(APPEND compiled ${parser})
      halftape_fuzz_object(${here}/${object} ${PROJECT_SOURCE_DIR}/src/${parser}.cpp -fsanitize=fuzzer-no-link)
    endif()
    list(APPEND parser_objects ${here}/${object})
  endforeach()
  # The linker keeps the first copy of an inline function, so those with coverage come first.
  add_custom_command(OUTPUT ${here}/fuzz_${name}
    COMMAND ${HALFTAPE_FUZZ_COMPILER} -fsanitize=fuzzer ${sanitizers} -Wl,--allow-multiple-definition
      ${parser_objects} ${objects} ${libraries} -o ${here}/fuzz_${name}
    DEPENDS ${parser_objects} ${objects} halftape_train VERBATIM)
  add_custom_target(halftape_fuzz_${name} DEPENDS ${here}/fuzz_${name})
endforeach()
