# The engines. The reduction logic needs neither, and is part of the core.
add_library(halftape_dist launcher.cpp)
halftape_library(halftape_dist dist)
target_link_libraries(halftape_dist PUBLIC halftape)

if(HALFTAPE_MPI)
  target_sources(halftape_dist PRIVATE gpus.cpp mpi.cpp mpi_operation.cpp)
  target_link_libraries(halftape_dist PRIVATE MPI::MPI_CXX)
endif()
if(HALFTAPE_NCCL)
  target_sources(halftape_dist PRIVATE nccl.cpp)
  target_include_directories(halftape_dist SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(halftape_dist PRIVATE CUDA::cudart ${CMAKE_DL_LIBS})
endif()
target_compile_definitions(halftape_dist PRIVATE
  HALFTAPE_MPI=$<BOOL:${HALFTAPE_MPI}> HALFTAPE_NCCL=$<BOOL:${HALFTAPE_NCCL}>)
