#include "cli/flags.h"

#include <halftape/device.h>
#include <halftape/io/hub.h>
#include <halftape/memory.h>

namespace halftape::cli {

CLI::Validator count_from(std::int64_t low, std::int64_t high) {
  return number_in(low, high, fmt::format("a whole number from {} to {}", low, high));
}

CLI::Validator one_of(const std::vector<std::string>& names) {
  return CLI::IsMember(names, CLI::ignore_case);
}

std::string check_device(const std::string& text) {
  try {
    Device::parse(text);
    return "";
  } catch (const Error& error) {
    const std::string message = error.what();
    return message.substr(message.find(' ') + 1);  // The flag's name takes the place of the op's.
  }
}

std::string check_path(const std::string& text) { return text.empty() ? "expected a path" : ""; }

std::string check_folder_or_name(const std::string& text) {
  std::error_code error;
  if (std::filesystem::is_directory(text, error) || io::is_hub_name(text)) return "";
  return fmt::format("expected a folder on this machine or OWNER/NAME, got '{}'", text);
}

std::string check_size(const std::string& text) {
  try {
    parse_bytes(text);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

CLI::Option* add_path_flag(CLI::App& command, const char* flag, std::filesystem::path& path, const char* type,
                           const char* help) {
  const auto set = [&path](const std::string& text) { path = text; };
  return command.add_option_function<std::string>(flag, set, help)->type_name(type)->check(check_path);
}

}  // namespace halftape::cli
