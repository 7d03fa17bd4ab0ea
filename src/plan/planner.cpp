#include <halftape/plan.h>

#include <algorithm>

#include "plan/device.h"
#include "plan/dry_run.h"
#include "plan/largest_batch.h"
#include "plan/profile.h"

// The solver's model of memory knows nothing of how tensors pack, so it only proposes. Its schedules are
// tried cheapest first, each by a dry run, and the first that fits is the plan. The list does not depend on
// the budget, so a larger budget never gets a dearer plan.

namespace halftape {
namespace {

/// Neighbours on a longer curve differ too little to be worth a dry run each.
constexpr std::size_t most_candidates = 400;

std::vector<ChainSchedule> candidates_in(const ChainProfile& profile) {
  std::vector<ChainSchedule> curve = solve_chain(profile.model);
  // Below the floor, dearer schedules can gain only by packing better. A few are enough.
  const auto under_floor =
      std::ranges::find_if(curve, [&](const auto& point) { return point.peak <= profile.floor; });
  curve.erase(under_floor + std::min<std::ptrdiff_t>(curve.end() - under_floor, 8), curve.end());

  std::vector<ChainSchedule> candidates;
  const std::size_t count = std::min(curve.size(), most_candidates);
  for (std::size_t i = 0; i < count; ++i) {
    candidates.push_back(curve[i * (curve.size() - 1) / std::max<std::size_t>(count - 1, 1)]);
    candidates.back().peak = std::max(candidates.back().peak, profile.floor);
  }
  // Their peaks are measured, so these hold even for a step that the model describes badly.
  for (ChainSchedule uniform : profile.uniform) {
    for (std::size_t i = 0; i < uniform.options.size(); ++i)
      uniform.cost += profile.model.blocks[i].options[uniform.options[i]].cost;
    candidates.push_back(std::move(uniform));
  }
  std::ranges::stable_sort(candidates, {}, &ChainSchedule::cost);
  return candidates;
}

}  // namespace

class Planner::State {
 public:
  State(nn::Module& model, Step step, const PlanOptions& options)
      : chain_(PlannedChain::find(model, options.chain)),
        step_(std::move(step)),
        options_(options),
        device_(options.device ? *options.device : device_to_plan(model, step_)),
        model_device_(device_of(model)) {
    plain_ = predict(keeping_everything(), true);
  }

  std::optional<Plan> try_plan(std::size_t budget) {
    if (plain_.peak_reserved_bytes <= budget) return with_figures(keeping_everything(), plain_, budget);
    for (Candidate& candidate : candidates()) {
      if (!fits(candidate, budget)) continue;
      Plan plan = with_figures(plan_of(candidate.schedule), *candidate.report, budget);
      // By the costs that ordered the candidates, which may be measured ones.
      std::int64_t plain_cost = 0;
      for (const ChainModel::Block& block : profile_.model.blocks) plain_cost += block.options[0].cost;
      plan.extra_cost = static_cast<double>(std::max<std::int64_t>(candidate.schedule.cost - plain_cost, 0)) /
                        static_cast<double>(std::max<std::int64_t>(plain_cost + profile_.other_cost, 1));
      return plan;
    }
    return std::nullopt;
  }

  std::size_t min_budget() {
    std::vector<Candidate*> by_peak;
    for (Candidate& candidate : candidates()) by_peak.push_back(&candidate);
    std::ranges::stable_sort(by_peak, {}, [](const Candidate* candidate) { return candidate->at_least; });
    std::size_t least = plain_.peak_reserved_bytes;
    for (Candidate* candidate : by_peak) {
      if (least > 0 && fits(*candidate, least - 1)) least = candidate->at_least;
    }
    return least;
  }

  BudgetTooSmall refusal(std::size_t budget) {
    const BudgetTooSmall::Details details{budget, min_budget()};
    const auto first_fits = [&](const std::optional<DryRunReport>& report) {
      return report && report->first_backward_reserved_bytes &&
             *report->first_backward_reserved_bytes <= budget;
    };
    return BudgetTooSmall(
        details, first_fits(plain_) || std::ranges::any_of(candidates_, first_fits, &Candidate::report));
  }

  Plan as_is(std::optional<std::size_t> budget) {
    return with_figures(chain_.schedule(), predict(chain_.schedule(), budget.has_value()), budget);
  }

 private:
  struct Candidate {
    ChainSchedule schedule;
    /// The budget that it needs: exactly once it has a report, and until then a lower bound.
    std::size_t at_least;
    std::optional<DryRunReport> report = {};
  };

  std::vector<Candidate>& candidates() {
    if (!candidates_.empty()) return candidates_;
    profile_ = profile_chain(chain_, step_, device_, options_.offload && device_.is_cuda());
    if (options_.measure_time) measure_block_times(chain_, profile_);
    for (const ChainSchedule& schedule : candidates_in(profile_))
      candidates_.push_back({schedule, static_cast<std::size_t>(schedule.peak)});
    return candidates_;
  }

  bool fits(Candidate& candidate, std::size_t budget) {
    if (candidate.at_least <= budget && !candidate.report) {
      const ScopedSchedule scheduled(chain_, plan_of(candidate.schedule));
      candidate.report = dry_run_within(step_, {.device = device_, .under_budget = true}, budget);
      candidate.at_least =
          std::max(candidate.at_least, candidate.report ? candidate.report->peak_reserved_bytes : budget + 1);
    }
    return candidate.at_least <= budget;
  }

  DryRunReport predict(const Plan& plan, bool under_budget) const {
    const ScopedSchedule scheduled(chain_, plan);
    return dry_run(step_, {.device = device_, .under_budget = under_budget});
  }

  Plan keeping_everything() const {
    return {chain_.name, std::vector<nn::SaveOption>(chain_.blocks->size())};
  }

  Plan plan_of(const ChainSchedule& schedule) const {
    Plan plan{.chain = chain_.name, .runs = schedule.runs};
    for (std::size_t i = 0; i < schedule.options.size(); ++i)
      plan.blocks.push_back(profile_.options[i][schedule.options[i]]);
    return plan;
  }

  Plan with_figures(Plan plan, const DryRunReport& report, std::optional<std::size_t> budget) const {
    plan.device = device_;
    if (model_device_ != device_) plan.model_device = model_device_;
    plan.threads = device_.is_cpu() ? device_properties(device_).processors : 0;
    plan.budget_bytes = budget;
    plan.peak_bytes = report.peak_bytes;
    plan.peak_reserved_bytes = report.peak_reserved_bytes;
    plan.extra_matmul_flops =
        (report.matmul_flops - plain_.matmul_flops) / std::max(plain_.matmul_flops, 1.0);
    plan.extra_cost = (report.cost - plain_.cost) / std::max(plain_.cost, 1.0);
    return plan;
  }

  PlannedChain chain_;
  Step step_;
  PlanOptions options_;
  Device device_;
  Device model_device_;
  DryRunReport plain_;
  ChainProfile profile_;
  /// Cheapest first.
  std::vector<Candidate> candidates_;
};

Planner::Planner(nn::Module& model, Step step, const PlanOptions& options)
    : state_(std::make_unique<State>(model, std::move(step), options)) {}
Planner::Planner(Planner&& other) noexcept = default;
Planner& Planner::operator=(Planner&& other) noexcept = default;
Planner::~Planner() = default;

std::optional<Plan> Planner::try_plan(std::size_t budget_bytes) { return state_->try_plan(budget_bytes); }
std::size_t Planner::min_budget() { return state_->min_budget(); }
BudgetTooSmall Planner::refusal(std::size_t budget_bytes) { return state_->refusal(budget_bytes); }
Plan Planner::as_is(std::optional<std::size_t> budget_bytes) { return state_->as_is(budget_bytes); }

Plan Planner::plan(std::size_t budget_bytes) {
  if (std::optional<Plan> found = try_plan(budget_bytes)) return *std::move(found);
  throw refusal(budget_bytes);
}

Plan plan_memory(nn::Module& model, const Step& step, std::size_t budget_bytes, const PlanOptions& options) {
  return Planner(model, step, options).plan(budget_bytes);
}

Plan plan_memory(nn::Module& model, const std::function<void(std::int64_t)>& step, std::int64_t batch,
                 std::size_t budget_bytes, const PlanOptions& options) {
  const auto planner_for = [&](std::int64_t rows) {
    return Planner(
        model, [&step, rows] { step(rows); }, options);
  };
  Planner planner = planner_for(batch);
  if (std::optional<Plan> found = planner.try_plan(budget_bytes)) return *std::move(found);
  const auto fits = [&](std::int64_t rows) { return planner_for(rows).try_plan(budget_bytes).has_value(); };
  const BudgetTooSmall refusal = planner.refusal(budget_bytes);
  throw BudgetTooSmall({budget_bytes, refusal.details().min_budget_bytes, largest_batch(batch, fits)},
                       refusal.is_due_to_accumulation());
}

}  // namespace halftape
