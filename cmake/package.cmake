set(CPACK_GENERATOR TGZ DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The halftape project")
set(CPACK_PACKAGE_DESCRIPTION "A small C++20 tensor and autograd library with mixed precision, checkpoints and a
planner that fits a training step into a budget in bytes.")
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

set(flavour cpu)
if(HALFTAPE_CUDA)
  set(major ${CUDAToolkit_VERSION_MAJOR})
  set(flavour cuda${major})
  # dpkg-shlibdeps cannot see cuBLASLt, which is loaded at run time, nor a toolkit that dpkg did not install.
  # Each has NVIDIA's name, then Debian's.
  set(release ${major}-${CUDAToolkit_VERSION_MINOR})
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "cuda-cudart-${release} | libcudart${major}, libcublas-${release} | libcublaslt${major}")
  if(HALFTAPE_NCCL)
    set(CPACK_DEBIAN_PACKAGE_SUGGESTS libnccl2)
  endif()
endif()
set(CPACK_PACKAGE_FILE_NAME halftape-${PROJECT_VERSION}-${flavour}-${CMAKE_SYSTEM_PROCESSOR})

include(CPack)
