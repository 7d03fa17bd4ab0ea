# Sets `architectures` from HALFTAPE_CUDA_ARCHITECTURES. A card that gets only PTX needs a driver at least as new as the
# toolkit, or its first launch fails.

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE compilable)
string(REGEX MATCHALL "[0-9]+" compilable "${compilable}")
set(common 75-virtual 80 90-real)

set(architectures ${HALFTAPE_CUDA_ARCHITECTURES})
if(architectures STREQUAL "all")
  set(architectures 75 80)  # With PTX, which serves the cards that are still to come.
  foreach(card 90 100 120)
    if(card IN_LIST compilable)
      list(APPEND architectures ${card}-real)
    endif()
  endforeach()
elseif(architectures STREQUAL "local" OR (NOT architectures AND PROJECT_IS_TOP_LEVEL))
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE cards ERROR_QUIET)
  string(REGEX REPLACE "\n" ";" cards "${cards}")
  list(FILTER cards INCLUDE REGEX "^[0-9]+\\.[0-9]$")
  list(TRANSFORM cards REPLACE "\\." "")
  set(architectures "")
  foreach(card IN LISTS cards)
    if(card GREATER_EQUAL 75 AND card IN_LIST compilable)
      list(APPEND architectures ${card})
    elseif(card GREATER 80)
      list(APPEND architectures 80-virtual)  # Newer than the toolkit, so its driver is too.
    endif()
  endforeach()
  list(REMOVE_DUPLICATES architectures)
endif()
if(NOT architectures)
  set(architectures ${common})
endif()
