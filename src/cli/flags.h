#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <limits>

#include "core/text.h"

// Checks of flags' values. Each `check_` function returns what is wrong, if anything.

namespace halftape::cli {

inline constexpr std::int64_t largest_count = std::numeric_limits<std::int32_t>::max();
inline constexpr double largest_real = 1e30;

/// Unlike `CLI::Range` it refuses NaN, and reads a leading zero as decimal.
template <class T>
CLI::Validator number_in(T low, T high, const std::string& expected) {
  return {[=](std::string& text) {
            const std::optional<T> value = parse_number<T>(text);
            if (!(value >= low && value <= high)) return fmt::format("expected {}, got '{}'", expected, text);
            text = fmt::format("{}", *value);
            return std::string();
          },
          ""};
}

CLI::Validator count_from(std::int64_t low, std::int64_t high = largest_count);
CLI::Validator one_of(const std::vector<std::string>& names);

std::string check_device(const std::string& text);
std::string check_path(const std::string& text);
std::string check_folder_or_name(const std::string& text);
/// Of bytes.
std::string check_size(const std::string& text);

/// `path` must outlive the command.
CLI::Option* add_path_flag(CLI::App& command, const char* flag, std::filesystem::path& path, const char* type,
                           const char* help);

}  // namespace halftape::cli
