#include <fmt/core.h>
#include <halftape/autocast.h>
#include <halftape/error.h>
#include <halftape/memory_monitor.h>

#include <memory>

#include "cli/commands.h"
#include "cli/json.h"

namespace halftape::cli {
namespace {

Json describe(Device device) {
  Json entry{{"device", to_string(device)}};
  try {
    const DeviceProperties properties = device_properties(device);
    const MemoryStatus memory = MemoryManager({.device = device}).check_memory();
    entry.update({{"name", properties.name},
                  {"processors", properties.processors},
                  {"compute_capability", properties.compute_capability},
                  {"default_precision", default_dtype(true, device) == DType::bf16 ? "bf16" : "fp16"},
                  {"free_bytes", memory.free_bytes},
                  {"total_bytes", memory.total_bytes}});
  } catch (const Error& error) {
    entry["error"] = error.what();  // One card that is too old should not hide the others.
  }
  return entry;
}

std::string as_line(const Json& entry) {
  if (entry.contains("error")) return entry["error"];
  const int capability = entry["compute_capability"];
  const int processors = entry["processors"];
  const std::string hardware =
      capability == 0
          ? fmt::format("{} threads", processors)
          : fmt::format("{}, compute capability {}.{}, {} multiprocessors", entry["name"].get<std::string>(),
                        capability / 10, capability % 10, processors);
  return fmt::format("{}, {} free of {}, trains in {}", hardware, format_bytes(entry["free_bytes"]),
                     format_bytes(entry["total_bytes"]), entry["default_precision"].get<std::string>());
}

void print_info(bool json) {
  Json devices = Json::array({describe(Device::cpu())});
  for (int i = 0; i < cuda_device_count(); ++i) devices.push_back(describe(Device::cuda(i)));
  if (json) {
    const Json info{{"version", HALFTAPE_VERSION},
                    {"default_device", to_string(default_device())},
                    {"devices", devices},
                    {"cuda_unavailable_reason", cuda_unavailable_reason()}};
    return fmt::print("{}\n", info.dump());
  }
  fmt::print("halftape {}\n", HALFTAPE_VERSION);
  for (const Json& entry : devices)
    fmt::print("{:<8} {}\n", entry["device"].get<std::string>(), as_line(entry));
  if (cuda_device_count() == 0) fmt::print("{:<8} not available: {}\n", "cuda", cuda_unavailable_reason());
  fmt::print("{:<8} {}\n", "default", to_string(default_device()));
}

}  // namespace

void add_info_command(CLI::App& app) {
  const auto json = std::make_shared<bool>(false);
  CLI::App& info = *app.add_subcommand("info", "Show the devices and their memory");
  info.add_flag("--json", *json, "Print one JSON object on stdout");
  info.callback([json] { print_info(*json); });
}

}  // namespace halftape::cli
