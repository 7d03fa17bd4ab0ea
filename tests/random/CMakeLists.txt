set(sources catalog.cpp custom_functions.cpp draft.cpp generator.cpp interpreter.cpp program.cpp roughened.cpp
  rounding.cpp image_catalog.cpp norm_catalog.cpp index_catalog.cpp maths_catalog.cpp shape_catalog.cpp)
target_sources(halftape_tests PRIVATE ${sources} coverage_test.cpp finite_differences.cpp random_test.cpp)

# Run by compare_with_pytorch.py.
add_executable(halftape_random_programs EXCLUDE_FROM_ALL ${sources} print_programs.cpp)
halftape_set_options(halftape_random_programs)
halftape_use_internals(halftape_random_programs)
target_include_directories(halftape_random_programs PRIVATE ..)
target_link_libraries(halftape_random_programs PRIVATE halftape::halftape nlohmann_json::nlohmann_json)
set_target_properties(halftape_random_programs PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
