find_package(benchmark REQUIRED)

add_executable(halftape_bench budget.cpp casts.cpp kernels.cpp matmul.cpp overhead.cpp step.cpp)
halftape_set_options(halftape_bench)
target_link_libraries(halftape_bench PRIVATE halftape::train benchmark::benchmark_main OpenMP::OpenMP_CXX)

foreach(name lstm regions resnet)
  add_executable(halftape_bench_${name} ${name}.cpp)
  halftape_set_options(halftape_bench_${name})
  target_include_directories(halftape_bench_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(halftape_bench_${name} PRIVATE halftape::halftape)
endforeach()

# The peer of our matmul, built as a user of Eigen would build it.
add_library(halftape_bench_eigen OBJECT eigen_product.cpp)
halftape_set_options(halftape_bench_eigen)
halftape_use_eigen(halftape_bench_eigen)
target_sources(halftape_bench PRIVATE $<TARGET_OBJECTS:halftape_bench_eigen>)
