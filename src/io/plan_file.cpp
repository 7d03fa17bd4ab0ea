#include <halftape/io/plan_file.h>

#include <array>
#include <limits>

#include "core/check.h"
#include "io/json.h"

namespace halftape::io {
namespace {

/// Version 2 has the same keys as 1. It rises whenever the same schedule comes to take other bytes.
constexpr int plan_version = 2;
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

nn::SaveOption option_from(Json json) {
  const auto take = [&](const char* key, auto fallback) {
    auto value = json.value(key, fallback);
    json.erase(key);
    return value;
  };
  nn::SaveOption option{{}, take("parts", std::vector<std::string>()), take("checkpoint", false)};
  for (const auto& [key, member] : policy_switches) option.policy.*member = take(key, false);
  if (!json.empty()) fail("a block has the unknown key '", json.begin().key(), "'");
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
  for (const Json& block : list_at(json, "blocks")) plan.blocks.push_back(option_from(block));
  for (const Json& run : list_at(json, "runs"))
    plan.runs.push_back({count_at(run, "begin"), count_at(run, "end")});
  return plan;
}

}  // namespace

void save_plan(const Path& file, const Plan& plan) {
  Json json{{"format_version", plan.stale ? 1 : plan_version},
            {"chain", plan.chain},
            {"blocks", Json::array()},
            {"runs", Json::array()},
            {"device", to_string(plan.device)},
            {"threads", plan.threads},
            {"budget_bytes", plan.budget_bytes ? Json(*plan.budget_bytes) : Json()},
            {"peak_bytes", plan.peak_bytes},
            {"peak_reserved_bytes", plan.peak_reserved_bytes},
            {"extra_matmul_flops", plan.extra_matmul_flops},
            {"extra_cost", plan.extra_cost}};
  if (plan.model_device) json["model_device"] = to_string(*plan.model_device);
  for (const nn::SaveOption& option : plan.blocks) json["blocks"].push_back(to_json(option));
  for (const auto [begin, end] : plan.runs) json["runs"].push_back({{"begin", begin}, {"end", end}});
  replace_file(file, pretty(json));
}

Plan load_plan(const Path& file) {
  const Json json = read_json(file);
  try {
    const Json& version = json.at("format_version");
    check(version.is_number_integer() && version >= 1 && version <= plan_version, "it has format version ",
          version, ", and this halftape reads versions 1 and ", plan_version);
    Plan plan = plan_from(json);
    plan.stale = version != plan_version;
    return plan;
  } catch (const Json::exception& error) {
    fail(file, " is not a plan, or is damaged: ", error.what());
  } catch (const Error& error) {
    fail(file, ": ", error.what());
  }
}

}  // namespace halftape::io
