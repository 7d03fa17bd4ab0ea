#include <halftape/plan.h>

#include <algorithm>

#include "core/check.h"
#include "plan/device.h"
#include "plan/dry_run.h"
#include "plan/holders.h"
#include "plan/homes_search.h"
#include "plan/largest_batch.h"
#include "plan/refine.h"
#include "plan/replay_checker.h"
#include "plan/routes.h"

// The solver knows nothing of how tensors pack, so it only proposes. Its schedules are tried cheapest first,
// each by a dry run, and the first that fits is the plan. The list does not depend on the budget, so a larger
// budget never gets a dearer plan from it.
//
// A model's chain gets such a list first, and all its regions a second one. The modules outside the chain may
// never have been written to run twice, so they are left alone while the first list will do.

namespace halftape {
namespace {

struct WorkTally final : Observer {
  void on_work(const Work& more) override {
    work += more;
    ++effort;
  }
  void on_recorded(Node&) override { effort += effort_per_node; }

  Work work;
  std::int64_t effort = 0;
};

}  // namespace

class Planner::State {
 public:
  State(Subject subject, Step step, const PlanOptions& options)
      : subject_(std::move(subject)),
        step_(std::move(step)),
        options_(options),
        device_(options.device ? *options.device : device_to_plan(subject_.model, step_)) {
    check(!options.homes || (subject_.model != nullptr && !options.measure_time),
          "plan: PlanOptions::homes needs a model, and costs that are modelled");
    plain_plan_ = subject_.keeping_everything();
    plain_plan_.regions = options.pinned;
    if (subject_.chain != nullptr) searches_.push_back({.chain = subject_.chain});
    if (!options.chain) searches_.emplace_back();
    if (!options.pinned.empty()) candidates_of(searches_[0]);  // A path that names nothing is refused now.
  }

  std::optional<Plan> try_plan(std::size_t budget) {
    if (options_.homes) return homes_search().run(budget, false).fastest;
    if (plain().peak_reserved_bytes <= budget) return with_figures(plain_plan_, plain(), budget, plain());
    for (Search& search : searches_) {
      for (Candidate& candidate : candidates_of(search)) {
        if (!fits(search, candidate, budget)) continue;
        Plan plan =
            with_figures(search.profile->plan_of(candidate.proposal), *candidate.report, budget, plain());
        // By the costs that ordered the candidates, which may be measured ones.
        plan.extra_cost = static_cast<double>(candidate.proposal.cost) / std::max(search.profile->cost, 1.0);
        return plan;
      }
    }
    return std::nullopt;
  }

  std::size_t min_budget() {
    if (options_.homes) return homes_search().run(std::nullopt, true).least.value().budget_bytes.value();
    std::size_t least = plain().peak_reserved_bytes;
    for (Search& search : searches_) {
      std::vector<Candidate*> by_peak;
      for (Candidate& candidate : candidates_of(search)) by_peak.push_back(&candidate);
      std::ranges::stable_sort(by_peak, {}, [](const Candidate* candidate) { return candidate->at_least; });
      for (Candidate* candidate : by_peak) {
        if (least > 0 && fits(search, *candidate, least - 1)) least = candidate->at_least;
      }
    }
    return least;
  }

  BudgetTooSmall refusal(std::size_t budget) {
    const BudgetTooSmall::Details details{budget, min_budget()};
    const auto first_fits = [&](const std::optional<DryRunReport>& report) {
      return report && report->first_backward_reserved_bytes &&
             *report->first_backward_reserved_bytes <= budget;
    };
    const bool due_to_accumulation =
        first_fits(plain()) || std::ranges::any_of(searches_, [&](const Search& search) {
          return std::ranges::any_of(search.candidates, first_fits, &Candidate::report);
        });
    return {details, due_to_accumulation, describe_peak(try_plan(details.min_budget_bytes).value())};
  }

  std::string describe_peak(const Plan& plan) const {
    const DryRun moved;
    if (plan.homes.any()) apply_homes(*subject_.model, plan.homes);
    const std::string text = halftape::describe_peak(subject_, plan, step_, device_);
    const std::optional<Profile>& widest = searches_.back().profile;
    return text + (widest && !widest->first_failure.empty() ? ". " + widest->first_failure : "");
  }

  Plan as_is(std::optional<std::size_t> budget) {
    const Plan plan = subject_.schedule();
    if (plan != plain_plan_) return with_figures(plan, predict(plan, budget.has_value()), budget, plain());
    const DryRunReport report = budget ? plain() : predict(plan, false);
    return with_figures(plan, report, budget, report);
  }

 private:
  struct Candidate {
    Proposal proposal;
    /// The budget that it needs: exactly once it has a report, and until then a lower bound.
    std::size_t at_least;
    std::optional<DryRunReport> report = {};
  };

  struct Search {
    /// Null for the search over all regions.
    const nn::Sequential* chain = nullptr;
    std::optional<Profile> profile = {};
    /// Cheapest first.
    std::vector<Candidate> candidates = {};
  };

  HomesSearch homes_search() const {
    const auto with_planner = [this](const Homes& homes, bool offload,
                                     const std::function<void(Planner&)>& use) {
      const DryRun moved;
      if (homes.any()) apply_homes(*subject_.model, homes);
      PlanOptions fixed = options_;
      std::tie(fixed.homes, fixed.offload, fixed.device) = std::tuple(false, offload, device_);
      Planner planner(*subject_.model, step_, fixed);
      use(planner);
    };
    return {with_planner, device_, movable_bytes(*subject_.model), options_.offload, options_.host_budget};
  }

  /// Of the step that keeps everything.
  const DryRunReport& plain() {
    if (!plain_) plain_ = predict(plain_plan_, true);
    return *plain_;
  }

  std::vector<Candidate>& candidates_of(Search& search) {
    if (search.profile) return search.candidates;
    plain();  // Outside the dry runs below, and so that a step which cannot run at all says why.
    Profile profile(subject_, step_, device_,
                    {search.chain, options_.offload && device_.is_cuda(), options_.pinned});
    if (options_.measure_time && search.chain != nullptr) measure_block_times(profile);
    std::vector<Proposal> proposals = propose(profile);
    if (search.chain == nullptr) {
      proposals = refine(profile, std::move(proposals),
                         [&](const Proposal& proposal) { return try_once(profile, proposal); });
    }
    for (Proposal& proposal : proposals) {
      // The solver counts a tensor twice here and there.
      const auto peak = static_cast<std::size_t>(
          proposal.peak -
          (proposal.is_measured || profile.nodes >= long_step_nodes ? 0 : proposal.peak / 256));
      search.candidates.push_back({std::move(proposal), peak});
    }
    search.profile = std::move(profile);
    return search.candidates;
  }

  /// A run replays more of a region than that region's own checkpoint does, so each schedule is checked
  /// again.
  Step checked_step(const Profile& profile) const {
    return [this, throws = profile.checks_replays] {
      ReplayChecker checker(throws);
      step_();
    };
  }

  /// A first step, whose peak the later ones can only raise.
  std::optional<Trial> try_once(const Profile& profile, const Proposal& proposal) try {
    const DrySteps dry(device_);
    subject_.set_schedule(profile.plan_of(proposal));
    reset_peak_memory(device_);
    WorkTally tally;
    checked_step(profile)();
    return Trial{static_cast<std::int64_t>(memory_stats(device_).peak_reserved_bytes),
                 static_cast<std::int64_t>(cost_of(tally.work, device_) - plain().cost), tally.effort};
  } catch (const std::exception&) {
    return std::nullopt;
  }

  bool fits(const Search& search, Candidate& candidate, std::size_t budget) {
    if (candidate.at_least > budget || candidate.report) return candidate.at_least <= budget;
    try {
      const DryRun dry;
      subject_.set_schedule(search.profile->plan_of(candidate.proposal));
      candidate.report =
          dry_run_within(checked_step(*search.profile), {.device = device_, .under_budget = true}, budget,
                         plain().margin_bytes);
    } catch (const std::exception&) {
      // Its replays fail together, although each worked alone.
      candidate.at_least = SIZE_MAX;
      return false;
    }
    candidate.at_least =
        std::max(candidate.at_least, candidate.report ? candidate.report->peak_reserved_bytes : budget + 1);
    return candidate.at_least <= budget;
  }

  DryRunReport predict(const Plan& plan, bool under_budget) const {
    const DryRun dry;
    subject_.set_schedule(plan);
    return dry_run(step_, {.device = device_, .under_budget = under_budget});
  }

  Plan with_figures(Plan plan, const DryRunReport& report, std::optional<std::size_t> budget,
                    const DryRunReport& plain) const {
    plan.device = device_;
    if (const Device home = subject_.model != nullptr ? device_of(*subject_.model) : device_; home != device_)
      plan.model_device = home;
    plan.threads = device_.is_cpu() ? device_properties(device_).processors : 0;
    plan.budget_bytes = budget;
    plan.peak_bytes = report.peak_bytes;
    plan.peak_reserved_bytes = report.peak_reserved_bytes;
    plan.peak_host_bytes = report.peak_host_bytes;
    plan.bus_bytes = report.bus_bytes;
    plan.step_cost = report.step_cost;
    plan.extra_matmul_flops = (report.matmul_flops - plain.matmul_flops) / std::max(plain.matmul_flops, 1.0);
    plan.extra_cost = (report.cost - plain.cost) / std::max(plain.cost, 1.0);
    return plan;
  }

  Subject subject_;
  Step step_;
  PlanOptions options_;
  Device device_;
  Plan plain_plan_;
  std::optional<DryRunReport> plain_;
  std::vector<Search> searches_;
};

Planner::Planner(nn::Module& model, Step step, const PlanOptions& options)
    : state_(std::make_unique<State>(Subject::of(model, options.chain), std::move(step), options)) {}

Planner::Planner(Step step, const PlanOptions& options) {
  check(!options.chain, "plan: PlanOptions::chain names a part of a model, but no model was given");
  state_ = std::make_unique<State>(Subject(), std::move(step), options);
}

Planner::Planner(Planner&& other) noexcept = default;
Planner& Planner::operator=(Planner&& other) noexcept = default;
Planner::~Planner() = default;

std::optional<Plan> Planner::try_plan(std::size_t budget_bytes) { return state_->try_plan(budget_bytes); }
std::size_t Planner::min_budget() { return state_->min_budget(); }
BudgetTooSmall Planner::refusal(std::size_t budget_bytes) { return state_->refusal(budget_bytes); }
Plan Planner::as_is(std::optional<std::size_t> budget_bytes) { return state_->as_is(budget_bytes); }
std::string Planner::describe_peak(const Plan& plan) const { return state_->describe_peak(plan); }

Plan Planner::plan(std::size_t budget_bytes) {
  if (std::optional<Plan> found = try_plan(budget_bytes)) return *std::move(found);
  throw refusal(budget_bytes);
}

namespace {

Plan plan_or_name_batch(const std::function<Planner(std::int64_t)>& planner_for, std::int64_t batch,
                        std::size_t budget) {
  Planner planner = planner_for(batch);
  if (std::optional<Plan> found = planner.try_plan(budget)) return *std::move(found);
  const auto fits = [&](std::int64_t rows) { return planner_for(rows).try_plan(budget).has_value(); };
  const BudgetTooSmall refusal = planner.refusal(budget);
  throw BudgetTooSmall({budget, refusal.details().min_budget_bytes, largest_batch(batch, fits)},
                       refusal.is_due_to_accumulation(), refusal.holders());
}

}  // namespace

Plan plan_memory(nn::Module& model, const Step& step, std::size_t budget_bytes, const PlanOptions& options) {
  return Planner(model, step, options).plan(budget_bytes);
}

Plan plan_memory(const Step& step, std::size_t budget_bytes, const PlanOptions& options) {
  return Planner(step, options).plan(budget_bytes);
}

Plan plan_memory(nn::Module& model, const std::function<void(std::int64_t)>& step, std::int64_t batch,
                 std::size_t budget_bytes, const PlanOptions& options) {
  const auto planner_for = [&](std::int64_t rows) {
    return Planner(model, std::bind_front(std::cref(step), rows), options);
  };
  return plan_or_name_batch(planner_for, batch, budget_bytes);
}

Plan plan_memory(const std::function<void(std::int64_t)>& step, std::int64_t batch, std::size_t budget_bytes,
                 const PlanOptions& options) {
  const auto planner_for = [&](std::int64_t rows) {
    return Planner(std::bind_front(std::cref(step), rows), options);
  };
  return plan_or_name_batch(planner_for, batch, budget_bytes);
}

}  // namespace halftape
