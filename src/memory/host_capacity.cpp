#include "memory/host_capacity.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

namespace halftape {
namespace {

namespace fs = std::filesystem;

struct CgroupLayout {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};

constexpr CgroupLayout cgroup_v1{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
                                 "total_"};
constexpr CgroupLayout cgroup_v2{"sys/fs/cgroup", "memory.max", "memory.current", ""};

/// Nothing for a missing file, or for one that says "max".
std::optional<std::size_t> read_number(const fs::path& file) {
  std::size_t value = 0;
  if (std::ifstream(file) >> value) return value;
  return std::nullopt;
}

/// From a file of "key number" lines.
std::optional<std::size_t> read_field(const fs::path& file, const std::string& key) {
  std::ifstream lines(file);
  std::size_t value = 0;
  for (std::string word; lines >> word >> value;
       lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (word == key) return value;
  }
  return std::nullopt;
}

void narrow(MemoryCapacity& capacity, const fs::path& group, const CgroupLayout& layout) {
  const std::optional<std::size_t> limit = read_number(group / layout.limit);
  if (!limit) return;
  std::size_t used = read_number(group / layout.usage).value_or(0);
  // Usage includes the file cache, which the kernel gives up before it kills anything.
  for (const char* cache : {"inactive_file", "active_file"}) {
    used -= std::min(used,
                     read_field(group / "memory.stat", std::string(layout.stat_prefix) + cache).value_or(0));
  }
  capacity.total_bytes = std::min(capacity.total_bytes, *limit);
  capacity.free_bytes = std::min(capacity.free_bytes, *limit - std::min(*limit, used));
}

}  // namespace

MemoryCapacity host_capacity(const fs::path& root) {
  constexpr std::size_t unknown = std::numeric_limits<std::size_t>::max() / KiB;
  const fs::path meminfo = root / "proc/meminfo";
  MemoryCapacity capacity{read_field(meminfo, "MemAvailable:").value_or(unknown) * KiB,
                          read_field(meminfo, "MemTotal:").value_or(unknown) * KiB};

  // Each line is "id:controllers:path", and v2 lists no controllers.
  std::ifstream lines(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path)) {
    if (!controllers.empty() && controllers.find("memory") == std::string::npos) continue;
    const CgroupLayout& layout = controllers.empty() ? cgroup_v2 : cgroup_v1;
    fs::path group = root / layout.mount;
    narrow(capacity, group, layout);
    for (const fs::path& child : fs::path(path).relative_path()) narrow(capacity, group /= child, layout);
  }
  return capacity;
}

}  // namespace halftape
