#include "report/charts.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/text.h"
#include "report/svg.h"

namespace halftape::report {
namespace {

using train::SweepRow;

/// Okabe and Ito's, which colour-blind readers can tell apart.
constexpr std::array palette{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#999999"};
constexpr const char* ink = "#455a64";

double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / static_cast<double>(MiB); }

/// Reserved memory, and milliseconds or else modelled cost.
Spot spot_of(const SweepRow& row) {
  if (row.measured) return {mebibytes(row.measured->memory.peak_reserved_bytes), row.measured->step_ms};
  return {mebibytes(row.predicted.plan.peak_reserved_bytes), row.predicted.report.cost};
}

/// Its axis reaches `most_bytes`.
Chart timeline_chart(const SweepRow& row, std::size_t most_bytes) {
  const std::vector<TimelinePoint>& timeline = row.predicted.report.timeline;
  Chart chart("One step, " + label_of(row), {"Progress, by modelled cost", 100, "%"},
              {"Live memory (MiB)", mebibytes(most_bytes)}, {440, 320});
  // What never changes lies lowest. Each band is drawn from the floor, over the taller ones.
  constexpr std::array stack{MemoryCategory::optimizer, MemoryCategory::weights, MemoryCategory::gradients,
                             MemoryCategory::activations, MemoryCategory::workspace};
  for (std::size_t band = stack.size(); band-- > 0;) {
    std::vector<Spot> outline{{0, 0}};
    for (std::size_t i = 0; i < timeline.size(); ++i) {
      const double until = i + 1 < timeline.size() ? timeline[i + 1].progress : 1;
      std::size_t bytes = 0;
      for (std::size_t below = 0; below <= band; ++below) bytes += timeline[i].live[stack[below]];
      if (until == timeline[i].progress) continue;
      outline.push_back({100 * timeline[i].progress, mebibytes(bytes)});
      outline.push_back({100 * until, mebibytes(bytes)});
    }
    outline.push_back({100, 0});
    chart.area(outline, palette[band]);
  }
  for (std::size_t band = 0; band < stack.size(); ++band)
    chart.legend(std::string(to_string(stack[band])), palette[band]);
  if (const auto& budget = row.predicted.budget_bytes; budget && *budget <= most_bytes) {
    chart.line({{0, mebibytes(*budget)}, {100, mebibytes(*budget)}}, ink, true);
    chart.legend("budget", ink);
  }
  return chart;
}

}  // namespace

std::string label_of(const SweepRow& row) {
  const auto& budget = row.predicted.budget_bytes;
  return precision_of(row) + (budget ? " within " + format_bytes(*budget) : " with no budget");
}

bool is_on_frontier(const SweepRow& row, const std::vector<SweepRow>& rows) {
  const Spot own = spot_of(row);
  return row.predicted.fits && std::ranges::none_of(rows, [&](const SweepRow& other) {
           const Spot rival = spot_of(other);
           return other.predicted.fits && rival.x <= own.x && rival.y <= own.y &&
                  (rival.x < own.x || rival.y < own.y);
         });
}

std::string frontier_chart(const std::string& title, const std::vector<SweepRow>& rows) {
  std::vector<const SweepRow*> shown;
  for (const SweepRow& row : rows) {
    if (row.predicted.fits) shown.push_back(&row);
  }
  std::ranges::stable_sort(shown, {}, [](const SweepRow* row) { return spot_of(*row).x; });
  const bool measured = !shown.empty() && shown.front()->measured;
  double unit = 1;
  if (!measured && !shown.empty())
    unit = spot_of(*std::ranges::min(shown, {}, [](auto* row) { return spot_of(*row).y; })).y;
  const auto place = [&](const SweepRow* row) { return Spot{spot_of(*row).x, spot_of(*row).y / unit}; };

  Spot most{0, 0};
  std::vector<Spot> frontier;
  std::map<std::string, const char*> colours;
  for (const SweepRow* row : shown) {
    most = {std::max(most.x, place(row).x),
            std::max(most.y, measured ? row->measured->most_step_ms : place(row).y)};
    if (is_on_frontier(*row, rows)) frontier.push_back(place(row));
    colours[precision_of(*row)];
  }
  Chart chart(
      title, {"Peak reserved memory (MiB)", 1.03 * most.x},
      {measured ? "Measured time of a step (ms)" : "Modelled cost of a step (cheapest = 1)", 1.05 * most.y});
  std::size_t next = 0;
  for (auto& [precision, colour] : colours) chart.legend(precision, colour = palette.at(next++));
  chart.legend("frontier: filled dots on the dashed line", ink);
  chart.line(frontier, ink, true);
  for (const SweepRow* row : shown) {
    const char* colour = colours[precision_of(*row)];
    if (const auto& run = row->measured)
      chart.line({{place(row).x, run->least_step_ms}, {place(row).x, run->most_step_ms}}, colour);
    chart.dot(place(row), colour, is_on_frontier(*row, rows), label_of(*row));
  }
  return chart.svg();
}

std::string timeline_charts(const SweepRow& unplanned, const SweepRow& smallest) {
  const std::size_t most_bytes =
      std::max(unplanned.predicted.plan.peak_bytes, smallest.predicted.plan.peak_bytes);
  std::vector charts{timeline_chart(unplanned, most_bytes)};
  if (&smallest != &unplanned) charts.push_back(timeline_chart(smallest, most_bytes));
  return Chart::side_by_side(charts);
}

}  // namespace halftape::report
