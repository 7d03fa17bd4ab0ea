#include <halftape/io/plan_file.h>

#include <array>
#include <limits>

#include "core/check.h"
#include "io/json.h"

namespace halftape::io {
namespace {

/// Version 3 adds `regions` and `homes`. Version 2 has the keys of 1, whose bytes were measured with other
/// kernels.
constexpr int plan_version = 3;
constexpr int stale_version = 1;
/// A peak becomes the size of a slab, in which offsets are signed.
constexpr std::size_t max_peak_bytes = std::numeric_limits<std::int64_t>::max();

constexpr std::array<std::pair<const char*, bool SavePolicy::*>, 4> policy_switches{
    {{"recompute_activations", &SavePolicy::recompute_activations},
     {"recompute_norms", &SavePolicy::recompute_norms},
     {"recompute_casts", &SavePolicy::recompute_casts},
     {"offload", &SavePolicy::offload}}};

/// Only what is on, so that a block takes few lines.
Json to_json(const nn::SaveOption& option) {
  Json json = Json::object();
  for (const auto& [key, member] : policy_switches) {
    if (option.policy.*member) json[key] = true;
  }
  if (!option.parts.empty()) json["parts"] = option.parts;
  if (option.checkpoint) json["checkpoint"] = true;
  return json;
}

nn::SaveOption option_from(Json json, const char* owner) {
  const auto take = [&](const char* key, auto fallback) {
    auto value = json.value(key, fallback);
    json.erase(key);
    return value;
  };
  nn::SaveOption option{{}, take("parts", std::vector<std::string>()), take("checkpoint", false)};
  for (const auto& [key, member] : policy_switches) option.policy.*member = take(key, false);
  if (!json.empty()) fail(owner, " has the unknown key '", json.begin().key(), "'");
  return option;
}

template <class T = std::size_t>
T count_at(const Json& json, const char* key, std::size_t most = std::numeric_limits<T>::max()) {
  const Json& count = json.at(key);
  if (!count.is_number_unsigned())
    fail(key, ": expected a whole number of 0 or more, got ", count.dump().substr(0, 40));
  check(count.get<std::size_t>() <= most, key, ": expected at most ", most, ", got ", count);
  return count;
}

const Json& list_at(const Json& json, const char* key) {
  check(json.at(key).is_array(), key, ": expected a list, got ", json.at(key).type_name());
  return json.at(key);
}

Json to_json(const std::vector<CheckpointRun>& runs) {
  Json json = Json::array();
  for (const auto [begin, end] : runs) json.push_back({{"begin", begin}, {"end", end}});
  return json;
}

std::vector<CheckpointRun> runs_in(const Json& json) {
  std::vector<CheckpointRun> runs;
  for (const Json& run : list_at(json, "runs"))
    runs.push_back({count_at(run, "begin"), count_at(run, "end")});
  return runs;
}

Json to_json(const RegionChoice& row) {
  Json json = to_json(row.option);
  json["path"] = row.path;
  if (!row.runs.empty()) json["runs"] = to_json(row.runs);
  return json;
}

RegionChoice row_from(Json json) {
  RegionChoice row{json.at("path"), {}, json.contains("runs") ? runs_in(json) : std::vector<CheckpointRun>()};
  for (const char* key : {"path", "runs"}) json.erase(key);
  row.option = option_from(std::move(json), "a region");
  return row;
}

constexpr std::array<std::pair<const char*, double Homes::*>, 4> home_shares{
    {{"frozen", &Homes::frozen},
     {"state", &Homes::state},
     {"gradients", &Homes::gradients},
     {"weights", &Homes::weights}}};

Json to_json(const Homes& homes) {
  Json json{{"frozen_in_file", homes.frozen_home == Home::file}, {"staging_bytes", homes.staging_bytes}};
  for (const auto& [key, share] : home_shares) json[key] = homes.*share;
  return json;
}

Homes homes_from(const Json& json) {
  Homes homes{.frozen_home = json.at("frozen_in_file").get<bool>() ? Home::file : Home::host,
              .staging_bytes = count_at(json, "staging_bytes", max_peak_bytes)};
  for (const auto& [key, share] : home_shares) {
    homes.*share = json.at(key);
    check(homes.*share >= 0 && homes.*share <= 1, key, ": expected a share from 0 to 1, got ", homes.*share);
  }
  return homes.any() ? homes : Homes();
}

Plan plan_from(const Json& json) {
  Plan plan{.chain = json.at("chain"),
            .device = Device::parse(json.at("device").get<std::string>()),
            .threads = count_at<int>(json, "threads"),
            .peak_bytes = count_at(json, "peak_bytes", max_peak_bytes),
            .peak_reserved_bytes = count_at(json, "peak_reserved_bytes", max_peak_bytes),
            .extra_matmul_flops = json.at("extra_matmul_flops"),
            .extra_cost = json.at("extra_cost")};
  if (!json.at("budget_bytes").is_null()) plan.budget_bytes = count_at(json, "budget_bytes");
  if (json.contains("model_device"))
    plan.model_device = Device::parse(json.at("model_device").get<std::string>());
  for (const Json& block : list_at(json, "blocks")) plan.blocks.push_back(option_from(block, "a block"));
  plan.runs = runs_in(json);
  if (json.at("format_version") < plan_version) return plan;
  for (const Json& row : list_at(json, "regions")) plan.regions.push_back(row_from(row));
  if (json.contains("homes")) plan.homes = homes_from(json.at("homes"));
  if (!json.contains("step_cost")) return plan;
  plan.peak_host_bytes = count_at(json, "peak_host_bytes");
  plan.bus_bytes = json.at("bus_bytes");
  plan.step_cost = json.at("step_cost");
  return plan;
}

}  // namespace

void save_plan(const Path& file, const Plan& plan) {
  Json json{{"format_version", plan.stale && plan.regions.empty() ? stale_version : plan_version},
            {"chain", plan.chain},
            {"blocks", Json::array()},
            {"runs", to_json(plan.runs)},
            {"device", to_string(plan.device)},
            {"threads", plan.threads},
            {"budget_bytes", plan.budget_bytes ? Json(*plan.budget_bytes) : Json()},
            {"peak_bytes", plan.peak_bytes},
            {"peak_reserved_bytes", plan.peak_reserved_bytes},
            {"extra_matmul_flops", plan.extra_matmul_flops},
            {"extra_cost", plan.extra_cost}};
  if (plan.model_device) json["model_device"] = to_string(*plan.model_device);
  for (const nn::SaveOption& option : plan.blocks) json["blocks"].push_back(to_json(option));
  if (json["format_version"] == plan_version) json["regions"] = Json::array();
  for (const RegionChoice& row : plan.regions) json["regions"].push_back(to_json(row));
  if (plan.homes.any()) json["homes"] = to_json(plan.homes);
  if (plan.step_cost != 0 || plan.bus_bytes != 0 || plan.peak_host_bytes != 0)
    json.update({{"peak_host_bytes", plan.peak_host_bytes},
                 {"bus_bytes", plan.bus_bytes},
                 {"step_cost", plan.step_cost}});
  std::string text = pretty(json);
  if (text.size() > max_json_bytes) text = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  check(text.size() <= max_json_bytes, "save_plan: the plan takes ", format_bytes(text.size()),
        ", and a file may have ", format_bytes(max_json_bytes));
  replace_file(file, text);
}

Plan load_plan(const Path& file) {
  const Json json = read_json(file);
  try {
    const Json& version = json.at("format_version");
    check(version.is_number_integer() && version >= 1 && version <= plan_version, "it has format version ",
          version, ", and this halftape reads versions 1 to ", plan_version);
    Plan plan = plan_from(json);
    plan.stale = version == stale_version;
    return plan;
  } catch (const Json::exception& error) {
    fail(file, " is not a plan, or is damaged: ", error.what());
  } catch (const Error& error) {
    fail(file, ": ", error.what());
  }
}

}  // namespace halftape::io
