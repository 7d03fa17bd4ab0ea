#include <halftape/io/plan_file.h>
#include <halftape/train/job_plan.h>

#include <algorithm>

#include "core/text.h"
#include "io/file.h"
#include "report/charts.h"
#include "report/svg.h"

namespace halftape::report {
namespace {

using train::SweepRow;

constexpr std::string_view page_style = R"(
:root{color-scheme:light dark}
body{font:15px/1.5 system-ui,sans-serif;max-width:62rem;margin:2rem auto;padding:0 1rem}
h1{font-size:1.4rem;overflow-wrap:anywhere}
svg{max-width:100%;height:auto;display:block;margin:1.5rem 0}
div{overflow-x:auto}
table{border-collapse:collapse;font-size:13px}
td,th{padding:.35rem .6rem;border-bottom:1px solid #8885;text-align:right;vertical-align:top;white-space:pre}
td:first-child,th:first-child,td:last-child,th:last-child{text-align:left}
.frontier td:first-child{font-weight:700}
)";

constexpr std::string_view table_notes =
    "<p><strong>Bold rows</strong> are the frontier: no other row is both as small and as fast. Host is "
    "pinned host "
    "memory. Bus is what one step copies to or from the host, or reads from a file.</p>\n";

/// Only numbers and our own words, so nothing needs quoting.
std::string csv_of(const std::vector<SweepRow>& rows) {
  std::string text =
      "device,precision,budget_bytes,fits,min_budget_bytes,peak_bytes,peak_reserved_bytes,extra_matmul_flops,"
      "modelled_cost,frontier,measured_peak_bytes,measured_peak_reserved_bytes,step_ms,tokens_per_s,last_"
      "loss,peak_host_bytes,bus_bytes,least_step_ms,most_step_ms\n";
  for (const SweepRow& row : rows) {
    const train::JobPlan& job = row.predicted;
    text += concat(std::boolalpha, job.plan.device, ',', job.config.get<std::string>("precision"), ',',
                   job.budget_bytes ? concat(*job.budget_bytes) : "", ',', job.fits, ',',
                   job.min_budget_bytes, ',');
    text += job.fits ? concat(job.plan.peak_bytes, ',', job.plan.peak_reserved_bytes, ',',
                              job.plan.extra_matmul_flops, ',', decimals(job.report.cost, 0), ',')
                     : ",,,,";
    text += concat(std::boolalpha, is_on_frontier(row, rows), ',');
    const auto& run = row.measured;
    text += run ? concat(run->memory.peak_bytes, ',', run->memory.peak_reserved_bytes, ',', run->step_ms, ',',
                         run->tokens_per_s, ',', run->losses.back(), ',')
                : ",,,,,";
    text += job.fits ? concat(job.report.peak_host_bytes, ',', decimals(job.report.bus_bytes, 0), ',') : ",,";
    text += run ? concat(run->least_step_ms, ',', run->most_step_ms, '\n') : ",\n";
  }
  return text;
}

std::string table_row(const SweepRow& row) {
  const Plan& plan = row.predicted.plan;
  if (!row.predicted.fits)
    return "<td colspan=8>does not fit: it needs " + format_bytes(plan.peak_reserved_bytes);
  const DryRunReport& report = row.predicted.report;
  std::string html;
  for (const std::size_t bytes : {plan.peak_bytes, plan.peak_reserved_bytes, report.peak_host_bytes,
                                  static_cast<std::size_t>(report.bus_bytes)})
    html += "<td>" + format_bytes(bytes);
  html += concat("<td>", decimals(100 * plan.extra_matmul_flops, 1), "%<td>");
  const auto& run = row.measured;
  html += run ? concat(decimals(run->step_ms, 1), " ms<td>", decimals(run->least_step_ms, 1), " to ",
                       decimals(run->most_step_ms, 1))
              : "not run<td>";
  html += "<td><details><summary>show</summary>";
  for (const std::string& line : describe_schedule(plan)) html += escaped(line) + "<br>";
  return html + "</details>";
}

std::string table_of(const std::vector<SweepRow>& rows) {
  std::string html =
      "<div><table><tr><th>Setting<th>Live<th>Reserved<th>Host<th>Bus<th>More matmul "
      "FLOPs<th>Step<th>Spread<th>Plan</tr>\n";
  for (const SweepRow& row : rows) {
    html += concat(is_on_frontier(row, rows) ? "<tr class=frontier>" : "<tr>", "<td>", escaped(label_of(row)),
                   table_row(row), "</tr>\n");
  }
  return concat(html, "</table></div>\n", table_notes);
}

std::string title_of(const train::JobPlan& job) {
  const config::Config& config = job.config;
  std::filesystem::path model = train::model_name(config);
  if (!model.has_filename()) model = model.parent_path();
  return concat(model.filename().string(), ", batch ", config.get<std::string>("batch"), " × ",
                config.get<std::string>("seq"), ", on ", job.plan.device);
}

std::string method_of(const SweepRow& row) {
  if (!row.measured)
    return "Nothing was run. Memory is from dry runs, and cost is modelled from FLOPs and bytes: it is not a "
           "time.";
  const Plan& plan = row.predicted.plan;
  return concat("Times are medians after two steps of warm-up, measured on ",
                plan.device.is_cuda() ? device_properties(plan.device).name
                                      : concat("the CPU with ", plan.threads, " threads"),
                ". A dot's bar, like a row's spread, runs from the quickest step to the slowest. The "
                "timelines are from dry runs: their bytes are exact, and their progress is modelled.");
}

}  // namespace
}  // namespace halftape::report

void halftape::train::save_sweep_report(const std::filesystem::path& folder,
                                        const std::vector<SweepRow>& rows) {
  using namespace report;
  check(!rows.empty(), "save_sweep_report: there are no rows");
  const SweepRow& smallest = *std::ranges::min_element(rows, {}, [](const SweepRow& row) {
    return std::pair(!row.predicted.fits, row.predicted.plan.peak_reserved_bytes);
  });
  // A precision's first row is the one with no budget.
  const SweepRow& unplanned = *std::ranges::find(rows, report::precision_of(smallest), report::precision_of);
  const std::string title = title_of(smallest.predicted);
  const std::string chart = frontier_chart("Memory against compute: " + title, rows);
  const std::string timelines = timeline_charts(unplanned, smallest);
  io::make_folders(folder);
  io::replace_file(folder / "sweep.csv", csv_of(rows));
  io::replace_file(folder / "sweep.svg", chart);
  io::replace_file(folder / "timelines.svg", timelines);
  io::save_perfetto_trace(folder / "timeline.json", smallest.predicted.report);
  io::replace_file(folder / "sweep.html",
                   concat("<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport "
                          "content='width=device-width'>\n<title>",
                          escaped(title), "</title><style>", page_style, "</style>\n<h1>halftape sweep: ",
                          escaped(title), "</h1><p>", escaped(method_of(smallest)), "</p>\n", chart,
                          table_of(rows), timelines, "</html>\n"));
}
