#include <halftape/io/plan_file.h>

#include "core/check.h"
#include "io/json.h"

namespace halftape::io {
namespace {

double microseconds(const TimelinePoint& point) { return 1e6 * point.progress; }

/// One slice on the track for each stretch in which the label stays the same.
void add_slices(Json& events, const std::vector<TimelinePoint>& timeline, int track, const char* title,
                std::string TimelinePoint::*label) {
  events.push_back(
      {{"ph", "M"}, {"pid", 1}, {"tid", track}, {"name", "thread_name"}, {"args", {{"name", title}}}});
  for (std::size_t begin = 0, end = 0; begin < timeline.size(); begin = end) {
    while (end < timeline.size() && timeline[end].*label == timeline[begin].*label) ++end;
    const double start = microseconds(timeline[begin]);
    const double length = microseconds(timeline[std::min(end, timeline.size() - 1)]) - start;
    if (length > 0 && !(timeline[begin].*label).empty())
      events.push_back({{"ph", "X"},
                        {"pid", 1},
                        {"tid", track},
                        {"name", timeline[begin].*label},
                        {"ts", start},
                        {"dur", length}});
  }
}

}  // namespace

void save_perfetto_trace(const Path& file, const DryRunReport& report) {
  check(!report.timeline.empty(), "save_perfetto_trace: the report has no timeline; give dry_run the model");
  const std::string title = concat("halftape dry run on ", report.device, " (time is modelled cost)");
  Json events =
      Json::array({{{"ph", "M"}, {"pid", 1}, {"name", "process_name"}, {"args", {{"name", title}}}}});
  add_slices(events, report.timeline, 1, "phase", &TimelinePoint::phase);
  add_slices(events, report.timeline, 2, "module", &TimelinePoint::module);
  for (const TimelinePoint& point : report.timeline) {
    Json bytes;
    std::size_t total = 0;
    for (const MemoryCategory category : memory_categories) {
      bytes[std::string(to_string(category))] = point.live[category];
      total += point.live[category];
    }
    bytes["total"] = total;
    events.push_back(
        {{"ph", "C"}, {"pid", 1}, {"name", "live bytes"}, {"ts", microseconds(point)}, {"args", bytes}});
  }
  replace_file(file, Json{{"traceEvents", events}}.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace halftape::io
