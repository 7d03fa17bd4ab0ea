#pragma once

#include <halftape/train/job_plan.h>

#include <string>

namespace halftape::report {

inline std::string precision_of(const train::SweepRow& row) {
  return row.predicted.config.get<std::string>("precision");
}
/// Such as "bf16 within 200.0 MiB".
std::string label_of(const train::SweepRow& row);
/// Whether the row fits, and no other is both as small and as fast.
bool is_on_frontier(const train::SweepRow& row, const std::vector<train::SweepRow>& rows);

std::string frontier_chart(const std::string& title, const std::vector<train::SweepRow>& rows);
/// One step's memory in each of the two rows, on one scale.
std::string timeline_charts(const train::SweepRow& unplanned, const train::SweepRow& smallest);

}  // namespace halftape::report
