if(HALFTAPE_INSTALL)
  include(GNUInstallDirs)
  set(halftape_config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/halftape)
endif()

# A static build hides nothing. Its archive may be linked into both a host's shared library and its program,
# and those must agree on one pool and one execution state.
function(halftape_set_visibility target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  if(BUILD_SHARED_LIBS)
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  endif()
endfunction()

# An installed binary finds halftape's libraries beside it, and the CUDA runtime and cuBLASLt in the toolkit that
# it was built with.
function(halftape_set_install_rpath target destination)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${destination} OUTPUT_VARIABLE libraries)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${libraries})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# Makes `target` the public library halftape::NAME, in the build tree and as a component of the installed package.
function(halftape_library target name)
  add_library(halftape::${name} ALIAS ${target})
  halftape_set_options(${target})
  halftape_use_internals(${target})
  halftape_set_visibility(${target})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # Only the source API is stable, so each minor version has its own soname.
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  if(BUILD_SHARED_LIBS)
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:--gc-sections)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${exports})
  endif()
  if(HALFTAPE_INSTALL)
    halftape_set_install_rpath(${target} ${CMAKE_INSTALL_FULL_LIBDIR})
    install(TARGETS ${target} EXPORT ${target} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
    install(EXPORT ${target} NAMESPACE halftape:: FILE ${name}-targets.cmake DESTINATION ${halftape_config_dir})
  endif()
endfunction()

# Adds the object library `target` to `library`, as one object that shares no inline function with other code.
function(halftape_add_isolated library target)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${target}$<CONFIG>.o)
  target_compile_options(${target} PRIVATE -fno-lto)  # objcopy cannot rename symbols in LTO's bytecode.
  set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  set(script ${PROJECT_SOURCE_DIR}/cmake/isolate.cmake)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_LINKER} -r -o ${output} $<TARGET_OBJECTS:${target}>
    COMMAND ${CMAKE_COMMAND} -DOBJECT=${output} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY} -P ${script}
    DEPENDS ${target} $<TARGET_OBJECTS:${target}> ${script}
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(${library} PRIVATE ${output})
endfunction()
