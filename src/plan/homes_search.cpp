#include "plan/homes_search.h"

#include <algorithm>
#include <cmath>

#include "array/visit.h"
#include "core/check.h"
#include "plan/cost.h"

namespace halftape {
namespace {

using Share = double Homes::*;

constexpr double share_step = 1.0 / 64;

struct HomesStage {
  Homes homes;
  /// The share that this stage adds, and its bytes.
  Share share;
  double bytes;
};

class StageSearch {
 public:
  StageSearch(const HomesSearch& search, std::optional<std::size_t> budget)
      : search_(search),
        budget_(budget),
        host_budget_(search.host_budget.value_or(spare_host_bytes(search.device))) {}

  HomesSearch::Result run(bool wants_least) {
    const std::vector<HomesStage> stages = stages_within_host_budget();
    // With no staging the last stage needs least, unless the model is so small that its visits outweigh it.
    std::optional<Plan> tightest;
    if (!stages.empty() && wants_least) tightest = plan_with(stages.back().homes, true);
    const bool may_need_least =
        wants_least && (!result_.least || staying_bytes({}) < *result_.least->budget_bytes);
    if (may_need_least || could_fit({})) offer(plan_with({}, may_need_least));

    for (const HomesStage& stage : stages) {
      if (!could_fit(stage.homes) || !could_be_faster(stage)) continue;
      const std::optional<Plan> plan = plan_with(with_staging(stage.homes));
      offer(plan);
      if (plan) bring_back_what_fits(stage, *plan);
    }
    if (!result_.fastest && !stages.empty() && could_fit(stages.back().homes))
      offer(wants_least ? tightest : plan_with(stages.back().homes));
    check(!wants_least || result_.least, "no plan stays within the host budget of ",
          format_bytes(host_budget_));
    return result_;
  }

 private:
  static std::size_t spare_host_bytes(Device device) {
    return device.is_cuda() && device.index() < cuda_device_count() ? auto_budget(Device::cpu()) : SIZE_MAX;
  }

  /// A share takes whole arrays, and the pinned pool rounds each up, so the room that is left for them is
  /// found by trial.
  std::vector<HomesStage> stages_within_host_budget() const {
    const MovableBytes& movable = search_.movable;
    const bool is_ample = host_budget_ / 2 > movable.frozen + movable.state + 2 * movable.trained + 16 * MiB;
    for (double share = 0.97; share > 0.2;
         share *= 0.9) {  // NOLINT(clang-analyzer-security.FloatLoopCounter)
      std::vector<HomesStage> stages =
          list_stages(search_.device.is_cuda() ? share * static_cast<double>(host_budget_) : 0);
      bool fits = is_ample || stages.empty() || search_.device.is_cpu();
      if (!fits)
        search_.with_planner(stages.back().homes, false, [&](Planner& planner) {
          fits = planner.as_is(0).peak_host_bytes <= host_budget_;
        });
      if (fits) return stages;
    }
    return list_stages(0);
  }

  std::vector<HomesStage> list_stages(double room) const {
    std::vector<HomesStage> stages;
    if (!search_.offload) return stages;
    const MovableBytes& movable = search_.movable;
    Homes homes;
    if (const auto bytes = static_cast<double>(movable.frozen); bytes > 0) {
      homes = {.frozen = 1, .frozen_home = bytes <= room ? Home::host : Home::file};
      room -= homes.frozen_home == Home::host ? bytes : 0;
      stages.push_back({homes, &Homes::frozen, bytes});
    }
    for (const auto& [share, size] : {std::pair{&Homes::state, movable.state},
                                      {&Homes::gradients, movable.trained},
                                      {&Homes::weights, movable.trained}}) {
      const auto bytes = static_cast<double>(size);
      if (bytes == 0 || room < 1) continue;
      homes.*share = std::min(room / bytes, 1.0);
      room -= homes.*share * bytes;
      stages.push_back({homes, share, bytes});
    }
    return stages;
  }

  /// A lower bound on any plan with those homes.
  std::size_t staying_bytes(const Homes& homes) const {
    const auto staying = [](double share, std::size_t bytes) { return share == 0 ? bytes : 0; };
    const MovableBytes& movable = search_.movable;
    return staying(homes.frozen, movable.frozen) + staying(homes.state, movable.state) +
           staying(homes.weights, movable.trained);
  }

  bool could_fit(const Homes& homes) const { return budget_ && staying_bytes(homes) <= *budget_; }

  /// Even if nothing had to be recomputed, the update would wait for its copies.
  bool could_be_faster(const HomesStage& stage) const {
    Homes homes = stage.homes;
    homes.*stage.share = share_step;
    if (!result_.fastest) return true;
    const double copied = homes.state * static_cast<double>(search_.movable.state) +
                          homes.weights * static_cast<double>(search_.movable.trained);
    const double cost = result_.fastest->step_cost;
    const double plain =
        (cost - std::min(cost, result_.fastest->bus_bytes * copy_cost_per_byte(search_.device))) /
        (1 + result_.fastest->extra_cost);
    return plain + copied * copy_cost_per_byte(search_.device) < cost;
  }

  /// The CPU reads a file while it waits, so staging would gain it nothing.
  Homes with_staging(Homes homes) const {
    if (search_.device.is_cpu()) return homes;
    search_.with_planner(homes, false, [&](Planner& planner) {
      take_largest_visit();
      planner.as_is(0);
      homes.staging_bytes = 2 * take_largest_visit();
    });
    return homes;
  }

  /// The plan for the budget, if one fits. It may note the least too.
  std::optional<Plan> plan_with(const Homes& homes, bool notes_least = false) {
    std::optional<Plan> found;
    bool seeks_plan = budget_.has_value();
    // Offloaded activations may be what passes the host's budget.
    for (bool offload = search_.offload; seeks_plan || notes_least; offload = false) {
      search_.with_planner(homes, offload, [&](Planner& planner) {
        const auto plan_for = [&](std::size_t budget) {
          std::optional<Plan> plan = planner.try_plan(budget);
          if (plan) plan->homes = homes;
          return plan;
        };
        if (const auto least = notes_least ? plan_for(planner.min_budget()) : std::nullopt;
            least && least->peak_host_bytes <= host_budget_) {
          if (!result_.least || least->budget_bytes <= result_.least->budget_bytes) result_.least = least;
          notes_least = false;
        }
        if (!seeks_plan) return;
        found = plan_for(*budget_);
        seeks_plan = found && found->peak_host_bytes > host_budget_;
        if (seeks_plan) found.reset();
      });
      if (!offload) break;
    }
    return found;
  }

  void offer(const std::optional<Plan>& plan) {
    if (plan && (!result_.fastest || plan->step_cost < result_.fastest->step_cost)) result_.fastest = plan;
  }

  void bring_back_what_fits(const HomesStage& stage, const Plan& plan) {
    const auto spare = static_cast<double>(*budget_ - plan.peak_reserved_bytes);
    Homes fewer = plan.homes;
    // Arrays come back whole, and move the others in the slab, so not all of the room can be used.
    const double share = std::floor(0.9 * spare / stage.bytes / share_step) * share_step;
    fewer.*stage.share = std::max(fewer.*stage.share - share, std::min(fewer.*stage.share, share_step));
    if (share > 0) offer(plan_with(fewer));
  }

  const HomesSearch& search_;
  std::optional<std::size_t> budget_;
  std::size_t host_budget_;
  HomesSearch::Result result_;
};

}  // namespace

HomesSearch::Result HomesSearch::run(std::optional<std::size_t> budget, bool wants_least) const {
  return StageSearch(*this, budget).run(wants_least);
}

}  // namespace halftape
