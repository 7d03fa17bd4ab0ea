#include <halftape/io/plan_file.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "fuzz/targets.h"
#include "support/resources.h"

// The input is a plan file, which is applied to a chain of four blocks.

namespace halftape::fuzz {
namespace {

/// Each value that was read is the one in the file: none wrapped round, and none was converted.
void check_against_json(const Plan& read, std::string_view file) {
  const nlohmann::json json = nlohmann::json::parse(file);
  const auto holds = [](const nlohmann::json& value, auto number) {
    return value.dump() == std::to_string(number);
  };
  require(json.at("chain") == read.chain && holds(json.at("format_version"), 1) == read.stale &&
              holds(json.at("threads"), read.threads) && holds(json.at("peak_bytes"), read.peak_bytes) &&
              holds(json.at("peak_reserved_bytes"), read.peak_reserved_bytes) &&
              (read.budget_bytes ? holds(json.at("budget_bytes"), *read.budget_bytes)
                                 : json.at("budget_bytes").is_null()),
          "the figures are the file's");
  require(json.at("blocks").size() == read.blocks.size() && json.at("runs").size() == read.runs.size(),
          "each block and run is read");
  require(json.at("format_version") < 3 || json.at("regions").size() == read.regions.size(),
          "each region is read");
  for (std::size_t i = 0; i < read.runs.size(); ++i) {
    require(holds(json["runs"][i].at("begin"), read.runs[i].begin) &&
                holds(json["runs"][i].at("end"), read.runs[i].end),
            "the runs are the file's");
  }
}

nn::Sequential four_blocks() {
  manual_seed(0);
  return {nn::Linear(4, 4), nn::TransformerEncoderLayer(4, 1, {.dim_feedforward = 4}), nn::GELU(),
          nn::LayerNorm(4)};
}

bool nest_within(const std::vector<CheckpointRun>& runs, std::size_t steps) {
  return std::ranges::none_of(runs, [&](CheckpointRun a) {
    const auto crosses = [&](CheckpointRun b) {
      return a.begin < b.begin && b.begin < a.end && a.end < b.end;
    };
    return a.begin >= a.end || a.end > steps || std::ranges::any_of(runs, crosses);
  });
}

bool suits(const Plan& read, const nn::Sequential& model) {
  for (const RegionChoice& row : read.regions) {
    if (!nest_within(row.runs, SIZE_MAX) ||
        std::ranges::count(read.regions, row.path, &RegionChoice::path) > 1)
      return false;
  }
  if (read.blocks.empty() && read.runs.empty()) return true;
  if (!read.chain.empty() || read.blocks.size() != model.size()) return false;
  for (std::size_t i = 0; i < model.size(); ++i) {
    for (const std::string& part : read.blocks[i].parts) {
      if (std::ranges::count(model[i].parts(), part) == 0) return false;
    }
  }
  return nest_within(read.runs, model.size());
}

bool keeps_everything(const nn::Sequential& model) {
  for (std::size_t i = 0; i < model.size(); ++i) {
    if (model[i].save_option() != nn::SaveOption()) return false;
  }
  return model.checkpoint_runs().empty();
}

std::vector<float> input_gradient(nn::Sequential& model) {
  const Tensor x = randn({1, 2, 4}, {.requires_grad = true});
  sum(model(x) * x).backward();
  return x.grad().to_vector<float>();
}

/// In a dry run, where a slab takes no memory and the pool's cap does not last.
void check_budget(Plan read, nn::Sequential& model) {
  const CapturedLog quiet;
  const DryRun dry;
  read.threads = device_properties(Device::cpu()).processors;
  if (!is_accepted([&] { apply_plan(model, read); }))
    return require(keeps_everything(model), "a refused plan changes nothing");
  require(suits(read, model) && read.device.is_cpu(), "only a plan that suits the model is applied");
  require(memory_stats(Device::cpu()).reserved_bytes <= read.budget_bytes.value_or(SIZE_MAX),
          "the slab is within the budget");
}

}  // namespace

bool try_plan(std::string_view input) {
  static const ScratchFolder folder;
  const std::string path = folder.write("plan.json", std::string(input));
  const std::optional<Plan> read = unless_refused([&] { return io::load_plan(path); });
  if (!read) return false;
  check_against_json(*read, input);
  io::save_plan(path, *read);
  require(io::load_plan(path) == *read, "a saved plan reads back");
  std::ostringstream() << *read;

  static const std::vector<float> plain_gradient = [] {
    nn::Sequential plain = four_blocks();
    return input_gradient(plain);
  }();
  nn::Sequential model = four_blocks();
  check_budget(*read, model);
  const bool applied = is_accepted([&] { apply_schedule(model, *read); });
  require(applied == suits(*read, model), "a schedule is applied just if it suits the model");
  require(applied ? input_gradient(model) == plain_gradient : keeps_everything(model),
          "a schedule changes no gradient, and a refused one changes nothing");
  return applied;
}

}  // namespace halftape::fuzz
