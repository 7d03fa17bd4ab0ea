#pragma once

#include <halftape/plan.h>

#include <filesystem>

#pragma GCC visibility push(default)
namespace halftape::io {

/// As JSON. If it fails, an earlier file is as it was.
void save_plan(const std::filesystem::path& file, const Plan& plan);
Plan load_plan(const std::filesystem::path& file);

/// A dry run's timeline in the trace format that Perfetto opens. The step spans one second of trace time,
/// which stands for its modelled cost.
void save_perfetto_trace(const std::filesystem::path& file, const DryRunReport& report);

}  // namespace halftape::io
#pragma GCC visibility pop
