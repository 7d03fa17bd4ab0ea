#include "inspect/call_stack.h"

#ifdef HALFTAPE_BACKTRACE_H

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string_view>

#include HALFTAPE_BACKTRACE_H

#include "core/check.h"

namespace halftape {
namespace {

/// Its only errors are missing symbols or debug information, which leave a call unnamed.
void ignore_backtrace_error(void*, const char*, int) {}

backtrace_state* this_program() {
  static backtrace_state* const state =
      backtrace_create_state(nullptr, /*threaded=*/1, ignore_backtrace_error, nullptr);
  return state;
}

struct SourceLine {
  std::string file;
  int line;
};

/// Innermost first: an address has several where calls were inlined, and none without debug information.
std::vector<SourceLine> lines_at(std::uintptr_t address) {
  std::vector<SourceLine> lines;
  const auto add = [](void* data, std::uintptr_t, const char* file, int line, const char*) {
    if (file != nullptr)
      static_cast<decltype(lines)*>(data)->push_back({std::filesystem::path(file).lexically_normal(), line});
    return 0;
  };
  backtrace_pcinfo(this_program(), address, add, ignore_backtrace_error, &lines);
  return lines;
}

std::string symbol_at(std::uintptr_t address) {
  std::string symbol;
  const auto set = [](void* data, std::uintptr_t, const char* name, std::uintptr_t, std::uintptr_t) {
    if (name != nullptr) *static_cast<std::string*>(data) = name;
  };
  backtrace_syminfo(this_program(), address, set, ignore_backtrace_error, &symbol);
  return symbol;
}

std::string demangled(const std::string& symbol) {
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

/// By its outermost namespace, which follows the mangling's prefixes for nested, local and const names.
bool is_library_symbol(std::string_view symbol) {
  symbol.remove_prefix(std::min(symbol.find_first_not_of("_ZNK"), symbol.size()));
  return symbol.starts_with("8halftape") || symbol.starts_with("St");
}

/// `sources` is halftape's own `src/`, or empty if it was built with no debug information.
bool is_library_file(const std::string& file, const std::string& sources) {
  return file.find("include/halftape/") != std::string::npos ||
         file.find("include/c++/") != std::string::npos || (!sources.empty() && file.starts_with(sources));
}

std::string own_sources(std::uintptr_t address_in_this_file) {
  for (const SourceLine& place : lines_at(address_in_this_file)) {
    if (const std::size_t end = place.file.rfind("inspect/call_stack.cpp"); end != std::string::npos)
      return place.file.substr(0, end);
  }
  return {};
}

}  // namespace

std::vector<std::uintptr_t> capture_call_stack() {
  std::vector<std::uintptr_t> stack;
  const auto add = [](void* data, std::uintptr_t address) {
    static_cast<decltype(stack)*>(data)->push_back(address);
    return 0;
  };
  backtrace_simple(this_program(), 0, add, ignore_backtrace_error, &stack);
  return stack;
}

std::vector<std::string> users_calls(const std::vector<std::uintptr_t>& stack) {
  constexpr std::size_t most_calls = 6;
  const std::string sources = stack.empty() ? "" : own_sources(stack[0]);
  std::vector<std::string> calls;
  for (const std::uintptr_t address : stack) {
    const std::vector<SourceLine> lines = lines_at(address);
    const std::string symbol = symbol_at(address);
    for (const SourceLine& place : lines) {
      if (!is_library_file(place.file, sources)) calls.push_back(concat(place.file, ':', place.line));
    }
    if (lines.empty() && !symbol.empty() && !is_library_symbol(symbol)) calls.push_back(demangled(symbol));
    if (symbol == "main") break;
  }
  calls.resize(std::min(calls.size(), most_calls));
  return calls;
}

}  // namespace halftape

#else

namespace halftape {

std::vector<std::uintptr_t> capture_call_stack() { return {}; }
std::vector<std::string> users_calls(const std::vector<std::uintptr_t>&) { return {}; }

}  // namespace halftape

#endif
