#include "job/settings.h"

#include <halftape/autocast.h>
#include <halftape/io/plan_file.h>
#include <halftape/train/records.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <iterator>
#include <limits>
#include <sstream>

#include "config/refuse.h"
#include "core/text.h"
#include "models/peft.h"

namespace halftape::train {
namespace {

using config::Config;

std::int64_t count_from(std::int64_t least, const Config& part,
                        std::int64_t most = std::numeric_limits<std::int32_t>::max()) {
  const auto count = part.as<std::int64_t>();
  if (count < least || count > most) refuse_at(part, "expected ", least, " to ", most, ", got ", count);
  return count;
}

dist::Place place_of(const std::shared_ptr<dist::Group>& group) {
  return group ? group->place() : dist::Place();
}

Device device_at(const Config& part, const dist::Place& place) {
  const auto name = part.as<std::string>();
  Device device;
  try {
    device = Device::parse(name);
  } catch (const Error&) {
    refuse_at(part, "expected auto, cpu, cuda or cuda:N, got '", name, "'");
  }
  // A scheduler may show each rank only its own GPU.
  if (device.is_cuda() && name.find(':') == std::string::npos && cuda_device_count() > 0)
    device = Device::cuda(device.index() + place.local_rank % (cuda_device_count() - device.index()));
  device_properties(device);  // A missing GPU is refused before any slow work.
  return device;
}

DType precision_at(const Config& part, Device device) {
  if (part.is_null()) return default_dtype(true, device);
  const std::string name = lower_case(part.as<std::string>());
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    if (name == precision_name(dtype)) return dtype;
  }
  refuse_at(part, "expected fp32, bf16 or fp16, got '", name, "'");
}

DType fp32_or_bf16_at(const Config& part) {
  const std::string name = lower_case(part.as<std::string>());
  if (name != "fp32" && name != "bf16") refuse_at(part, "expected fp32 or bf16, got '", name, "'");
  return name == "bf16" ? DType::bf16 : DType::f32;
}

std::optional<double> ratio_at(const Config& part) {
  if (part.is_null()) return std::nullopt;
  const std::string word = lower_case(part.as<std::string>());
  const std::optional<double> ratio = word == "none" ? 0 : word == "all" ? 1 : parse_number<double>(word);
  if (!(ratio >= 0 && ratio <= 1))
    refuse_at(part, "expected none, all or a ratio from 0 to 1, got '", word, "'");
  return ratio;
}

std::optional<std::size_t> budget_at(const Config& part, Device device) {
  if (part.is_null()) return std::nullopt;
  const auto text = part.as<std::string>();
  try {
    return lower_case(text) == "auto" ? auto_budget(device) : parse_bytes(text);
  } catch (const Error& error) {
    refuse_at(part, error.what());
  }
}

std::int64_t val_rows_in(const Config& config, const BatchOptions& batches) {
  if (config["val_batches"].is_null()) return default_val_rows(config);
  const double rows = static_cast<double>(count_from(1, config["val_batches"]) * batches.batch) *
                      static_cast<double>(batches.ranks * batches.accumulate);
  return static_cast<std::int64_t>(std::min(rows, 0x1p53));
}

std::vector<std::string> targets_at(const Config& part) {
  if (part.is_list()) return part.as<std::vector<std::string>>();
  std::string text = part.is_null() ? "" : part.as<std::string>();
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

std::optional<LoraOptions> lora_at(const Config& section) {
  if (!section.is_map()) refuse_at(section, "expected the keys rank, alpha, targets and dropout");
  for (const std::string& key : section.keys()) {
    if (key != "rank" && key != "alpha" && key != "targets" && key != "dropout")
      refuse_at(section[key], "unknown key; the known ones are rank, alpha, targets and dropout");
    if (section["rank"].is_null() && !section[key].is_null())
      refuse_at(section[key], "it needs a rank, from --lora");
  }
  if (section["rank"].is_null()) return std::nullopt;
  return LoraOptions{count_from(1, section["rank"], max_lora_rank),
                     section.get<std::optional<double>>("alpha"), targets_at(section["targets"]),
                     section.get("dropout", 0.0)};
}

Quantization quantization_at(const Config& part) {
  const std::string name = part.is_null() ? "none" : lower_case(part.as<std::string>());
  if (name != "none" && name != "nf4") refuse_at(part, "expected none or nf4, got '", name, "'");
  return name == "nf4" ? Quantization::nf4 : Quantization::none;
}

std::chrono::sys_days date_at(const Config& part) {
  std::tm fields{};
  if (part.is_null()) {
    const std::time_t now = std::time(nullptr);
    localtime_r(&now, &fields);
  } else if (std::istringstream text(part.as<std::string>()); !(text >> std::get_time(&fields, "%Y-%m-%d"))) {
    refuse_at(part, "expected a date such as 2026-01-31");
  }
  return std::chrono::year(fields.tm_year + 1900) / (fields.tm_mon + 1) / fields.tm_mday;
}

std::string date_text(std::chrono::year_month_day date) {
  return concat(static_cast<int>(date.year()), '-', std::setfill('0'), std::setw(2),
                static_cast<unsigned>(date.month()), '-', std::setw(2), static_cast<unsigned>(date.day()));
}

}  // namespace

std::filesystem::path path_at(const Config& part) {
  if (part.is_null()) return {};
  if (part.as<std::string>().empty()) refuse_at(part, "expected a path, got an empty one");
  const auto path = part.as<std::string>();
  const char* home = std::getenv("HOME");
  return path.starts_with("~/") && home != nullptr ? home + path.substr(1) : path;
}

ModelSource source_in(const Config& config, const JobOptions& options) {
  return {{path_at(config["pretrained"]), config.get<std::string>("revision", "")},
          path_at(config["adapter"]),
          options.on_download};
}

std::int64_t drawn_together(const Config& config) {
  const std::string unit = lower_case(config.get<std::string>("draw_by"));
  if (unit != "step" && unit != "micro_batch")
    refuse_at(config["draw_by"], "expected step or micro_batch, got '", unit, "'");
  return unit == "step" ? count_from(1, config["accumulate"], 65536) : 1;
}

JobSettings::JobSettings(const Config& config, const JobOptions& options)
    : group(place_of(options.group).size > 1 ? options.group : nullptr),
      source(source_in(config, options)),
      data(path_at(config["data"])),
      val_data(path_at(config["val_data"])),
      out(path_at(config["out"])),
      batches{count_from(1, config["batch"]),
              config["seq"].is_null() ? 1 : count_from(1, config["seq"]),
              config.get<bool>("shuffle"),
              config.get<std::uint64_t>("seed"),
              device_at(config["device"], place_of(group)),
              std::nullopt,
              place_of(group).rank,
              place_of(group).size,
              drawn_together(config)},
      precision(precision_at(config["precision"], batches.device)),
      recompute(ratio_at(config["recompute"])),
      plan_file(path_at(config["plan"])),
      saved_plan(plan_file.empty() ? std::nullopt : std::optional(io::load_plan(plan_file))),
      budget(budget_at(config["budget"], batches.device)),
      offload(config.get<bool>("offload")),
      host_budget(budget_at(config["host_budget"], Device::cpu())),
      cuda_graph(config["cuda_graph"].is_null() ? options.cuda_graph : config.get<bool>("cuda_graph")),
      steps(count_from(1, config["steps"])),
      accumulate(count_from(1, config["accumulate"], 65536)),
      val_every(config["val_every"].is_null() ? 0 : count_from(0, config["val_every"])),
      val_rows(val_rows_in(config, batches)),
      save_every(count_from(0, config["save_every"])) {
  count_from(0, config["sample"]);
  if (saved_plan && recompute) refuse_at(config["recompute"], "the plan file already says what to recompute");
  const auto offloads = [](const nn::SaveOption& option) { return option.policy.offload; };
  if (saved_plan && !offload &&
      (saved_plan->homes.any() || std::ranges::any_of(saved_plan->blocks, offloads) ||
       std::ranges::any_of(saved_plan->regions, offloads, &RegionChoice::option)))
    refuse_at(config["offload"], "it is off, but the plan file offloads");
  if (saved_plan && !budget) budget = saved_plan->budget_bytes;
  if (save_every > 0 && out.empty()) refuse_at(config["save_every"], "there is no out folder to save to");
  read_update(config);
  read_model(config, options);
  read_data(config);
  if (batches.rank != 0) out.clear();
}

void JobSettings::read_update(const Config& config) {
  compute.residual = fp32_or_bf16_at(config["residual"]);
  if (compute.residual != DType::f32 && precision != compute.residual)
    refuse_at(config["residual"], "a stream in bf16 needs --precision bf16");
  if (!config["head_rows"].is_null()) compute.head_rows = count_from(1, config["head_rows"]);

  weights = fp32_or_bf16_at(config["weights"]);
  if (group && weights != DType::f32) refuse_at(config["weights"], "ranks sum their gradients only in fp32");
  shard = config.get<bool>("shard") && group;

  update_in_backward = config.get<bool>("update_in_backward");
  const auto refuse_if = [&](bool clashes, const char* reason) {
    if (update_in_backward && clashes) refuse_at(config["update_in_backward"], reason);
  };
  refuse_if(accumulate > 1, "it frees each gradient at once, so it cannot accumulate; use --accumulate 1");
  refuse_if(group != nullptr, "it would update before the ranks have combined their gradients");
  refuse_if(precision == DType::f16,
            "it cannot skip a whole step, as the loss scale of fp16 needs; use --precision bf16");
  refuse_if(update_in_backward && config.get("optimizer.max_grad_norm", 0.0) > 0,
            "it cannot clip, since the norm is known only when backward is over; add --clip 0");
}

void JobSettings::read_model(const Config& config, const JobOptions& options) {
  const bool has_folder = !source.model.name.empty();
  from_scratch = config.get<bool>("from_scratch") || !has_folder;
  lora = lora_at(config["lora"]);
  if (lora && !source.adapter.empty())
    refuse_at(config["lora"], "it asks for a new adapter, but ", source.adapter, " is one to start from");
  if (adapts() && from_scratch)
    refuse_at(config[lora ? "lora" : "adapter"],
              "an adapter needs a pretrained model's weights; give --model a folder or OWNER/NAME");
  quantize = quantization_at(config["quantize"]);
  if (quantize != Quantization::none && !adapts())
    refuse_at(config["quantize"],
              "quantised weights are frozen, so it needs an adapter to train; give --lora");
  const bool resumes = !options.resume.empty();
  if (resumes && adapts() != is_adapter_folder(options.resume))
    refuse_at(config["lora"], "the run in ", options.resume,
              adapts() ? " trains every weight" : " trains an adapter",
              ", and cannot carry on otherwise; start a new run with it as --model");
  if (has_folder)
    model_folder = resumes && !adapts()
                       ? options.resume
                       : source.model_folder(data.empty() ? io::HubFiles::config : io::HubFiles::tokenizer);
  if (adapts()) adapter_folder = resumes ? options.resume : source.adapter_folder();
}

void JobSettings::read_data(const Config& config) {
  tokenizes = config.get<bool>("tokenize") && !model_folder.empty();
  packs = tokenizes && is_record_file(data) && (is_built_from_folder(config) || has_tokenizer(text_folder()));
  date = date_at(config["date"]);
  val_split = config.get("val_split", 0.0);
  if (!(val_split >= 0 && val_split < 1))
    refuse_at(config["val_split"], "expected a share from 0 to below 1, got ", val_split);
  if (val_split > 0 && !val_data.empty())
    refuse_at(config["val_split"], "val_data already gives the data to validate on");
  val_at_start = config.get<bool>("val_at_start");
  keep_best = config.get<bool>("keep_best");
  if (keep_best && (out.empty() || (val_split == 0 && val_data.empty())))
    refuse_at(config["keep_best"], "it needs --out, and --val-split or --val-data");
  epochs = config.get<std::optional<double>>("epochs");
  if (epochs && !(*epochs > 0)) refuse_at(config["epochs"], "expected a positive number, got ", *epochs);
}

Config pinned(Config config, const JobSettings& settings) {
  // A name on the hub has its revision.
  if (!config["pretrained"].is_null() && config["revision"].is_null())
    config.set("pretrained", absolute(path_at(config["pretrained"])).string());
  if (settings.packs) config.set("date", date_text(settings.date));
  for (const char* key : {"data", "val_data", "plan"}) {
    if (!config[key].is_null()) config.set(key, absolute(path_at(config[key])).string());
  }
  config.set("precision", precision_name(settings.precision));
  return config;
}

}  // namespace halftape::train
