# Runs PROGRAM, and fails unless each C++ block of PAGE is in SOURCE and each text block is in what it printed.
# So the code on a page is compiled, and its output is real. Only spacing may differ.

execute_process(COMMAND ${PROGRAM} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
file(READ ${SOURCE} source)
file(READ ${PAGE} page)

if(NOT page MATCHES "```cpp\n")
  message(FATAL_ERROR "${PAGE} shows no code")
endif()

function(require_blocks language whole what)
  string(REGEX REPLACE "[ \n]+" " " squeezed_whole "${whole}")
  set(rest "${page}")
  while(rest MATCHES "```${language}\n([^`]*)\n```(.*)")
    set(block "${CMAKE_MATCH_1}")
    set(rest "${CMAKE_MATCH_2}")
    string(REGEX REPLACE "[ \n]+" " " squeezed "${block}")
    string(FIND "${squeezed_whole}" "${squeezed}" position)
    if(position EQUAL -1)
      message(FATAL_ERROR "${PAGE} shows\n${block}\nwhich is not in ${what}:\n${whole}")
    endif()
  endwhile()
endfunction()

require_blocks(cpp "${source}" "${SOURCE}")
require_blocks(text "${output}" "what ${PROGRAM} printed")
