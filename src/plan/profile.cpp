#include "plan/profile.h"

#include <algorithm>
#include <map>

#include "core/text.h"
#include "plan/dry_run.h"
#include "plan/replay_checker.h"
#include "plan/stretches.h"
#include "saving/choices.h"

namespace halftape {
namespace {

/// After this many replays have failed in one round, a failure rules out the unit's siblings too.
constexpr int most_lone_failures = 4;
constexpr int most_failures = 16;

bool replays(const SaveOption& option) { return option.checkpoint || !option.parts.empty(); }

/// Over several passes, memory is the most that any needs and costs add up.
void include(Footprint& total, const Footprint& pass) {
  total = {std::max(total.kept, pass.kept), std::max(total.forward_peak, pass.forward_peak),
           std::max(total.replay_peak, pass.replay_peak), std::max(total.backward_peak, pass.backward_peak),
           total.cost + pass.cost};
}

void check_pins(const std::vector<Outline>& passes, const std::vector<RegionChoice>& pinned) {
  for (const RegionChoice& pin : pinned) {
    std::vector<std::string> known;
    for (const Outline& pass : passes) {
      for (std::size_t i = 1; i < pass.size(); ++i) known.push_back(pass[i].path);
    }
    check(std::ranges::count(known, pin.path) > 0, "plan: the step has no region '", pin.path,
          "' to pin; it has ", listing(known, 8));
  }
}

/// One dry run, in which the units at one depth take one option. With no depth, the option replays nothing
/// and so holds for all the units at once.
struct Round {
  int option = 0;
  std::optional<int> depth = {};

  bool measures(const Unit& unit) const {
    return option < std::ssize(unit.options) && (!depth || (unit.depth == *depth && unit.can_replay));
  }
};

class Profiler {
 public:
  Profiler(Profile& profile, const Step& step, Device device)
      : profile_(profile), step_(step), device_(device) {
    find_units();
    int deepest = 0;
    std::vector<SaveOption> options;
    for (const PassModel& model : profile_.models) {
      for (const Unit& unit : model.units) {
        deepest = std::max(deepest, unit.depth);
        if (unit.options.size() > options.size()) options = unit.options;
      }
    }
    for (int i = 0; i < std::ssize(options); ++i) {
      const SavePolicy& policy = options[i].policy;
      const bool needs_cheap_ops =
          options[i].parts.empty() && (policy.recompute_activations || policy.recompute_casts);
      if (i > cheap_option && needs_cheap_ops && !has_cheap_ops()) continue;
      if (!replays(options[i])) run({i});
      for (int depth = 0; replays(options[i]) && depth <= deepest; ++depth) run({i, depth});
    }
  }

 private:
  /// The first step may make state that stays, so none that is watched is the first.
  void prepare(const Plan& plan) {
    if (!dry_) {
      dry_.emplace(device_);
      profile_.subject.set_schedule(profile_.plan_of({}), true);
      step_();
    }
    profile_.subject.set_schedule(plan, true);
  }

  void find_units() {
    prepare(profile_.plan_of({}));
    Outliner outliner;
    step_();
    check_pins(outliner.passes, profile_.rules.pinned);
    for (const Outline& outline : outliner.passes) {
      profile_.nodes += outline[0].nodes;
      PassModel model = choose_units(outline, profile_.rules);
      const auto same = std::ranges::find_if(profile_.models, [&](const PassModel& other) {
        return other.stretches == model.stretches && other.unit_at == model.unit_at;
      });
      model_of_pass_.push_back(same - profile_.models.begin());
      if (same == profile_.models.end()) profile_.models.push_back(std::move(model));
      ++profile_.models[model_of_pass_.back()].passes;
    }
  }

  bool has_cheap_ops() const {
    return std::ranges::any_of(profile_.models, [](const PassModel& model) {
      return std::ranges::any_of(model.units, [](const Unit& unit) {
        return std::ssize(unit.footprints) > cheap_option && unit.footprints[cheap_option] &&
               unit.footprints[cheap_option]->cost != unit.footprints[keep_option]->cost;
      });
    });
  }

  Proposal proposal_for(const Round& round) const {
    Proposal proposal;
    for (const PassModel& model : profile_.models) {
      std::vector<Pick>& picks = proposal.picks.emplace_back();
      for (int i = 0; i < std::ssize(model.units); ++i) {
        const Unit& unit = model.units[i];
        if (round.option != keep_option && round.measures(unit) && unit.depth == round.depth.value_or(0))
          picks.push_back({i, round.option});
      }
    }
    return proposal;
  }

  void run(const Round& round) {
    std::vector<const PassModel*> models;
    for (const std::size_t index : model_of_pass_) models.push_back(&profile_.models[index]);
    for (int failures = 0; failures < most_failures; ++failures) {
      Proposal proposal = proposal_for(round);
      if (round.option != keep_option && std::ranges::all_of(proposal.picks, &std::vector<Pick>::empty))
        return;
      prepare(profile_.plan_of(proposal));
      std::optional<StretchWatcher> watcher(std::in_place, models, device_);
      try {
        ReplayChecker checker(round.option != keep_option && profile_.checks_replays);
        step_();
        if (round.option == keep_option) profile_.checks_replays = !checker.has_found_one();
      } catch (const std::exception& error) {
        if (round.option == keep_option) throw;
        const bool found = rule_out(round, watcher->traces.size(), watcher->stretch(),
                                    failures >= most_lone_failures, error.what());
        watcher.reset();
        dry_.reset();  // The step was left half done.
        if (found) continue;
        return;
      }
      for (std::size_t i = 0; i < std::min(models.size(), watcher->traces.size()); ++i)
        note(round, watcher->traces[i], profile_.models[model_of_pass_[i]]);
      profile_.floor =
          round.option == keep_option ? watcher->floor : std::min(profile_.floor, watcher->floor);
      if (round.option == keep_option) profile_.cost = watcher->cost;
      proposal.peak = watcher->peak;
      proposal.is_measured = true;
      if (round.option != keep_option) profile_.measured.push_back(std::move(proposal));
      return;
    }
  }

  /// Keeps the unit whose replay has failed. Returns false if no unit is to blame.
  bool rule_out(const Round& round, std::size_t pass, int stretch, bool with_siblings, const char* reason) {
    if (!round.depth || pass >= model_of_pass_.size()) return false;
    std::vector<Unit>& units = profile_.models[model_of_pass_[pass]].units;
    const auto failed = std::ranges::find_if(units, [&](const Unit& unit) {
      return round.measures(unit) && unit.begin <= stretch && stretch < unit.end;
    });
    if (failed == units.end()) return false;
    if (failed->path.starts_with(blamed_)) {  // The region inside is the one to name.
      blamed_ = failed->path;
      profile_.first_failure = concat(blamed_, " is kept, since its replay fails: ", reason);
    }
    // Another kind of pass may call the same region.
    for (PassModel& model : profile_.models) {
      for (Unit& unit : model.units) {
        const bool is_sibling = &model.units == &units && unit.scan == failed->scan;
        if (unit.path == failed->path || (with_siblings && is_sibling)) unit.can_replay = false;
      }
    }
    return true;
  }

  void note(const Round& round, const PassTrace& trace, PassModel& model) {
    model.plain.resize(model.stretches);
    model.waiting.resize(model.stretches);
    for (int i = 0; round.option == keep_option && i < model.stretches; ++i) {
      include(model.plain[i], trace.footprint(i, i + 1));
      model.waiting[i] = std::max(model.waiting[i], trace.waiting_after(i));
    }
    for (Unit& unit : model.units) {
      if (!round.measures(unit)) continue;
      unit.footprints.resize(unit.options.size());
      std::optional<Footprint>& total = unit.footprints[round.option];
      if (!total) total.emplace();
      include(*total, trace.footprint(unit.begin, unit.end));
      if (round.option == keep_option) unit.forward_cost += trace.forward_cost(unit.begin, unit.end);
      if (round.option == checkpoint_option)
        unit.waiting_as_checkpoint = std::max(unit.waiting_as_checkpoint, trace.waiting_after(unit.end - 1));
    }
  }

  Profile& profile_;
  const Step& step_;
  Device device_;
  std::optional<DrySteps> dry_;
  std::vector<std::size_t> model_of_pass_;
  std::string blamed_;
};

}  // namespace

Profile::Profile(const Subject& planned, const Step& step, Device device, const UnitRules& unit_rules)
    : subject(planned), rules(unit_rules) {
  const Profiler profiler(*this, step, device);
}

Plan Profile::plan_of(const Proposal& proposal) const {
  Plan plan = subject.keeping_everything();
  plan.regions = rules.pinned;
  std::unordered_map<std::string, std::size_t> row_at;
  for (const RegionChoice& pin : rules.pinned) row_at.emplace(pin.path, row_at.size());
  const auto row_of = [&](const std::string& path) -> RegionChoice& {
    const auto [found, is_new] = row_at.try_emplace(path, plan.regions.size());
    return is_new ? plan.regions.emplace_back(RegionChoice{path}) : plan.regions[found->second];
  };
  // Several calls may share one list of runs. Those of the first stand, since another's might cross them.
  std::map<std::string, std::pair<std::size_t, int>> owner_of_runs;

  for (std::size_t i = 0; i < proposal.picks.size(); ++i) {
    for (const Pick& pick : proposal.picks[i]) {
      const Unit& unit = models[i].units[pick.region];
      if (pick.steps == 0) {
        (rules.chain != nullptr ? plan.blocks[*unit.step] : row_of(unit.path).option) =
            unit.options[pick.option];
        continue;
      }
      const std::string scan = rules.chain != nullptr ? "" : unit.path.substr(0, unit.path.rfind('.'));
      if (owner_of_runs.try_emplace(scan, i, unit.scan).first->second != std::pair(i, unit.scan)) continue;
      (rules.chain != nullptr ? plan.runs : row_of(scan).runs)
          .push_back({*unit.step, *unit.step + pick.steps});
    }
  }
  std::ranges::sort(plan.runs, starts_before);
  for (std::size_t i = rules.pinned.size(); i < plan.regions.size(); ++i)
    std::ranges::sort(plan.regions[i].runs, starts_before);
  return plan;
}

}  // namespace halftape
