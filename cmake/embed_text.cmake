# Writes OUTPUT, a C++ file that defines default_text() as the contents of the files INPUTS.
set(bytes "")
foreach(input IN LISTS INPUTS)
  file(READ ${input} hex HEX)
  string(APPEND bytes "${hex}0a")
endforeach()
string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
file(WRITE ${OUTPUT} "#include \"cli/default_text.h\"
std::string_view halftape::cli::default_text() {
  static constexpr char text[] = {${bytes}};
  return {text, sizeof text};
}
")
