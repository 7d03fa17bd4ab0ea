# Gives the inline functions of OBJECT, and all that is Eigen's, names of their own.
#
# The linker keeps one copy of each inline function. It could hand our AVX copy of a standard one to code that must
# run anywhere, or hand us a host's Eigen, of another version or vector width. Variables stay shared.
cmake_minimum_required(VERSION 3.25)
execute_process(COMMAND ${NM} --defined-only --format=sysv ${OBJECT} OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE " " "" table "${table}")
string(REPLACE "\n" ";" rows "${table}")
# Rows are name|value|class|type. Class n names the group that holds a constructor's or a destructor's variants.
list(FILTER rows INCLUDE REGEX "^_Z.*(\\|W\\|FUNC\\||\\|n\\||5Eigen)")
list(FILTER rows EXCLUDE REGEX "^_ZN8halftape3cpu")  # The rest of the library calls these.
list(TRANSFORM rows REPLACE "^([^|]+)\\|.*$" "\\1 \\1.halftape\n")
list(REMOVE_DUPLICATES rows)
file(WRITE ${OBJECT}.names "# The old and the new name\n" ${rows})
execute_process(COMMAND ${OBJCOPY} --redefine-syms=${OBJECT}.names ${OBJECT} COMMAND_ERROR_IS_FATAL ANY)
