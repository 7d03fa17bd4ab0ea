# After its source come the libraries that it needs beside the core.
function(halftape_example target source)
  add_executable(${target} ${source})
  halftape_set_options(${target})
  target_compile_options(${target} PRIVATE -O0)  # Nearly all of its time is spent in the library.
  target_link_libraries(${target} PRIVATE halftape::halftape ${ARGN})
endfunction()

# An example whose code and output a page shows, and the test that the page is true.
function(halftape_shown_example target source page)
  halftape_example(${target} ${source})
  cmake_path(GET page STEM name)
  add_test(NAME Pages.${name} COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${target}>
    -DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/${source} -DPAGE=${PROJECT_SOURCE_DIR}/${page}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check_page.cmake)
endfunction()

halftape_shown_example(halftape_mixed_precision mixed_precision.cpp README.md)

add_custom_target(halftape_course)
foreach(lesson 1_tape 2_custom_function 3_loss_scale 4_checkpoint 5_budget 6_scan 7_homes 8_optimizer)
  halftape_shown_example(halftape_lesson_${lesson} course/${lesson}.cpp docs/course/${lesson}.md)
  add_dependencies(halftape_course halftape_lesson_${lesson})
  # The pages show what a machine with no GPU prints.
  set_tests_properties(Pages.${lesson} PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
endforeach()

halftape_shown_example(halftape_own_model own_model.cpp docs/guides/budget.md)
halftape_shown_example(halftape_engine engine/main.cpp docs/guides/embed.md)
# The other pages' commands download a model or take minutes, so `./run test --full` follows those.
add_test(NAME Pages.Commands COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/follow_page ${PROJECT_BINARY_DIR}
  ${PROJECT_SOURCE_DIR}/docs/guides/budget.md)

find_package(ZLIB REQUIRED)
halftape_example(halftape_fashion_mnist fashion_mnist.cpp ZLIB::ZLIB)
halftape_example(halftape_resnet resnet.cpp halftape::train ZLIB::ZLIB)
halftape_example(halftape_simulation simulation.cpp)
halftape_example(halftape_unet unet.cpp)

# An example with kernels, built as PTX, which any supported GPU can run.
function(halftape_cuda_example name)
  set(target halftape_${name})
  add_executable(${target} ${name}.cu)
  target_link_libraries(${target} PRIVATE halftape::halftape)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  if(HALFTAPE_CUDA)
    set_target_properties(${target} PROPERTIES
      CUDA_ARCHITECTURES 75-virtual CUDA_RUNTIME_LIBRARY Shared COMPILE_WARNING_AS_ERROR "${HALFTAPE_WERROR}")
    target_compile_options(${target} PRIVATE -std=c++20 --extended-lambda -Xcompiler=-Wall,-Wextra)
  else()
    set_source_files_properties(${name}.cu PROPERTIES LANGUAGE CXX)
    halftape_set_options(${target})
  endif()
endfunction()

halftape_cuda_example(own_engine)
add_test(NAME Examples.OwnEngine COMMAND halftape_own_engine)
if(HALFTAPE_CUDA)
  halftape_cuda_example(custom_op)
  add_test(NAME Examples.CustomOp COMMAND halftape_custom_op)
endif()
