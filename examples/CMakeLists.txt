add_executable(halftape_mixed_precision mixed_precision.cpp)
halftape_set_options(halftape_mixed_precision)
target_link_libraries(halftape_mixed_precision PRIVATE halftape::halftape)

add_test(NAME Examples.MixedPrecision COMMAND halftape_mixed_precision)
set_tests_properties(Examples.MixedPrecision PROPERTIES PASS_REGULAR_EXPRESSION "step 100: loss 0\\.")

find_package(ZLIB REQUIRED)
add_executable(halftape_fashion_mnist fashion_mnist.cpp)
halftape_set_options(halftape_fashion_mnist)
target_link_libraries(halftape_fashion_mnist PRIVATE halftape::halftape ZLIB::ZLIB)
