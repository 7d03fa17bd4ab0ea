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

constexpr std::string_view page_style =
    "body{font:15px/1.5 system-ui,sans-serif;color:#263238;max-width:62rem;margin:2rem auto;padding:0 1rem}"
    "h1{font-size:1.4rem;overflow-wrap:anywhere}svg{max-width:100%;height:auto;display:block;margin:1.5rem 0}"
    "div{overflow-x:auto}table{border-collapse:collapse;font-size:13px}"
    "td,th{padding:.35rem .6rem;border-bottom:1px solid "
    "#cfd8dc;text-align:right;vertical-align:top;white-space:nowrap}"
    "td:first-child,th:first-child,td:last-child,th:last-child{text-align:left}.frontier "
    "td:first-child{font-weight:600}";

/// Only numbers and our own words, so nothing needs quoting.
std::string csv_of(const std::vector<SweepRow>& rows) {
  std::string text =
      "device,precision,budget_bytes,fits,min_budget_bytes,peak_bytes,peak_reserved_bytes,extra_matmul_flops,"
      "modelled_cost,frontier,measured_peak_bytes,measured_peak_reserved_bytes,step_ms,tokens_per_s,last_"
      "loss\n";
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
                         run->tokens_per_s, ',', run->losses.back(), '\n')
                : ",,,,\n";
  }
  return text;
}

std::string table_of(const std::vector<SweepRow>& rows) {
  std::string html = "<div><table><tr><th>Setting<th>Live<th>Reserved<th>More matmul FLOPs<th>Step<th>Plan\n";
  for (const SweepRow& row : rows) {
    const Plan& plan = row.predicted.plan;
    html +=
        concat(is_on_frontier(row, rows) ? "<tr class=frontier>" : "<tr>", "<td>", escaped(label_of(row)));
    if (!row.predicted.fits) {
      html += concat("<td colspan=5>does not fit: it needs ", format_bytes(plan.peak_reserved_bytes), '\n');
      continue;
    }
    html += concat("<td>", format_bytes(plan.peak_bytes), "<td>", format_bytes(plan.peak_reserved_bytes),
                   "<td>", decimals(100 * plan.extra_matmul_flops, 1), "%<td>",
                   row.measured ? decimals(row.measured->step_ms, 1) + " ms" : "not run",
                   "<td><details><summary>show</summary>");
    for (const std::string& line : describe_schedule(plan)) html += escaped(line) + "<br>";
    html += "</details>\n";
  }
  return html + "</table></div>\n";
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
                ". The timelines are from dry runs: their bytes are exact, and their progress is modelled.");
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
  const std::size_t most_bytes =
      std::max(unplanned.predicted.plan.peak_bytes, smallest.predicted.plan.peak_bytes);

  const std::string title = title_of(smallest.predicted);
  const std::string chart = frontier_chart("Memory against compute: " + title, rows);
  io::make_folders(folder);
  io::replace_file(folder / "sweep.csv", csv_of(rows));
  io::replace_file(folder / "sweep.svg", chart);
  io::save_perfetto_trace(folder / "timeline.json", smallest.predicted.report);
  io::replace_file(folder / "sweep.html",
                   concat("<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport "
                          "content='width=device-width'>\n<title>",
                          escaped(title), "</title><style>", page_style, "</style>\n<h1>halftape sweep: ",
                          escaped(title), "</h1><p>", escaped(method_of(smallest)), "</p>\n", chart,
                          table_of(rows), timeline_chart(unplanned, most_bytes),
                          &smallest != &unplanned ? timeline_chart(smallest, most_bytes) : "", "</html>\n"));
}
