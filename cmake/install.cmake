# What is installed besides the libraries, which halftape_library sees to.

install(DIRECTORY include/halftape TYPE INCLUDE)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC REGEX examples/CMakeLists.txt EXCLUDE)

if(TARGET halftape_program)
  halftape_set_install_rpath(halftape_program ${CMAKE_INSTALL_FULL_BINDIR})
  install(TARGETS halftape_program)
endif()

include(CMakePackageConfigHelpers)
get_target_property(core_type halftape TYPE)
string(COMPARE EQUAL ${core_type} SHARED_LIBRARY halftape_shared)
# Not at the top of the build tree, where find_package could take the unfinished config for a package.
set(config ${PROJECT_BINARY_DIR}/config/halftape-config)
configure_file(cmake/halftape-config.cmake.in ${config}.cmake @ONLY)
write_basic_package_version_file(${config}-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${config}.cmake ${config}-version.cmake DESTINATION ${halftape_config_dir})

# A package travels, so a build for this machine's processor makes none.
if(PROJECT_IS_TOP_LEVEL AND NOT halftape_march STREQUAL -march=native)
  include(cmake/package.cmake)
endif()
