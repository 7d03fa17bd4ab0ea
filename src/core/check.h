#pragma once

#include <halftape/error.h>

#include <locale>
#include <sstream>
#include <string>

namespace halftape {

/// Whatever the host's global locale is, since keys and files are written with this too.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

/// Throws the parts as one message unless `condition` holds. They are formatted only then.
template <class... Parts>
void check(bool condition, const Parts&... parts) {
  if (!condition) fail(parts...);
}

}  // namespace halftape
