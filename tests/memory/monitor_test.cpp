#include "memory/host_capacity.h"
#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

Tensor mebibytes(std::int64_t count, Device device) { return empty({count, MiB}, {DType::u8, device}); }

HT_DEVICE_SUITE(Monitor);

TEST_P(Monitor, NestedPeaksAreTheirOwn) {
  const ScriptedMemory memory(device(), true);
  std::vector<MemoryReport> reports;
  const MemoryManager manager(
      {.device = device(), .on_report = [&](const MemoryReport& report) { reports.push_back(report); }});
  mebibytes(500, device());
  const Tensor kept = mebibytes(20, device());
  for (const bool by_exception : {false, true}) {
    reports.clear();
    error_of([&] {
      const MemoryMonitor outer("outer", manager);
      mebibytes(100, device());
      const MemoryMonitor inner("inner", manager);
      const Tensor passing = mebibytes(10, device());
      if (by_exception) throw Error("leaving");
    });
    ASSERT_EQ(reports.size(), 2U);
    EXPECT_EQ(std::tie(reports[0].name, reports[0].peak_bytes, reports[0].delta_bytes),
              std::tuple("inner", 30 * MiB, 0));
    EXPECT_EQ(std::tie(reports[1].name, reports[1].peak_bytes, reports[1].delta_bytes),
              std::tuple("outer", 120 * MiB, 0));
  }
  EXPECT_GE(manager.check_memory().peak_bytes, 500 * MiB);
}

TEST_P(Monitor, WarnsOnlyIfReleasingTheCacheWasNotEnough) {
  const ScriptedMemory memory(device(), true);
  MemoryManager manager({.device = device(), .on_report = [](const MemoryReport&) {}});
  const auto levels_with = [&](std::size_t free_after_release) {
    memory->total_bytes = free_after_release;
    mebibytes(200, device());
    const CapturedLog log;
    monitor_memory(
        "step", [] {}, manager)();
    return log.levels;
  };
  EXPECT_THAT(levels_with(3 * GiB), ElementsAre());
  EXPECT_EQ(memory->outstanding_bytes, 200 * MiB);
  EXPECT_THAT(levels_with(2100 * MiB), ElementsAre());
  EXPECT_EQ(memory->outstanding_bytes, 0U);
  EXPECT_THAT(levels_with(1536 * MiB), ElementsAre(LogLevel::warning));
  EXPECT_THAT(levels_with(512 * MiB), ElementsAre(LogLevel::critical));

  manager.options().warning_threshold = 4 * GiB;
  manager.options().critical_threshold = 2 * GiB;
  EXPECT_THAT(levels_with(3 * GiB), ElementsAre(LogLevel::warning));
  EXPECT_THAT(levels_with(1536 * MiB), ElementsAre(LogLevel::critical));
}

TEST_P(Monitor, LogsItsReportAndChecksTheRealDevice) {
  MemoryManager manager({.device = device(), .warning_threshold = 0, .critical_threshold = 0});
  const CapturedLog log;
  const Tensor result = monitor_memory("load", mebibytes, manager)(3, device());
  EXPECT_THAT(log.lines, ElementsAre("load: peak 3.0 MiB, delta +3.0 MiB"));
  const MemoryStatus status = manager.check_memory();
  EXPECT_EQ(status.live_bytes, 3 * MiB);
  EXPECT_GE(status.reserved_bytes, status.live_bytes);
  EXPECT_TRUE(0 < status.free_bytes && status.free_bytes < status.total_bytes);
  manager.options().track_peak = false;
  EXPECT_EQ(MemoryMonitor("untracked", manager).report().peak_bytes, 0U);
}

using Files = std::vector<std::pair<std::string, std::string>>;

std::pair<double, double> free_and_total_gib(const Files& files) {
  const ScratchFolder root;
  root.write("proc/meminfo",
             "MemTotal:       67108864 kB\nMemFree:         1024 kB\nMemAvailable:   50331648 kB\n");
  for (const auto& [name, contents] : files) root.write(name, contents);
  const auto [free, total] = host_capacity(root.path());
  return {static_cast<double>(free) / GiB, static_cast<double>(total) / GiB};
}

TEST(HostCapacity, FollowsTheTightestCgroup) {
  const auto v2 = [](const std::string& group, const std::string& limit, const std::string& stat = "") {
    return Files{{"proc/self/cgroup", "0::/jobs/mine\n"},
                 {"sys/fs/cgroup/jobs/mine/memory.max", "max\n"},
                 {"sys/fs/cgroup/" + group + "/memory.max", limit},
                 {"sys/fs/cgroup/" + group + "/memory.current", "536870912\n"},
                 {"sys/fs/cgroup/" + group + "/memory.stat", stat}};
  };
  const auto v1 = [](const std::string& group, const std::string& limit) {
    return Files{{"proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/jobs/mine\n0::/\n"},
                 {"sys/fs/cgroup/memory/" + group + "/memory.limit_in_bytes", limit},
                 {"sys/fs/cgroup/memory/" + group + "/memory.usage_in_bytes", "536870912\n"}};
  };
  // In a container the process's own group is mounted as the root.
  for (const char* group : {"jobs/mine", "jobs", "."}) {
    EXPECT_EQ(free_and_total_gib(v2(group, "2147483648\n")), std::pair(1.5, 2.0)) << group;
    EXPECT_EQ(free_and_total_gib(v1(group, "2147483648\n")), std::pair(1.5, 2.0)) << group;
  }
  EXPECT_EQ(free_and_total_gib(v2("jobs", "2147483648\n", "anon 1\ninactive_file 268435456\n")),
            std::pair(1.75, 2.0));
  EXPECT_EQ(free_and_total_gib(v2("jobs", "max\n")), std::pair(48.0, 64.0));
  EXPECT_EQ(free_and_total_gib(v1("jobs", "9223372036854771712\n")), std::pair(48.0, 64.0));
  EXPECT_EQ(free_and_total_gib({}), std::pair(48.0, 64.0));
}

}  // namespace
}  // namespace halftape
