#include "plan/refine.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

namespace halftape {
namespace {

/// A second or two of dry runs.
constexpr std::int64_t most_effort = 4'000'000;
/// Fewer trials could not cover the curve, and more gain little.
constexpr std::int64_t least_trials = 100;
constexpr std::int64_t most_trials = 1000;

using Picks = std::vector<std::vector<Pick>>;

bool gains_from_checkpoint(const Unit& unit) {
  return unit.can_replay && unit.nodes > 1 && std::ssize(unit.footprints) > checkpoint_option &&
         unit.footprints[checkpoint_option];
}

/// The schedules with one checkpoint more and, if `or_less`, those with one pick less.
std::vector<Picks> neighbours_of(const Picks& picks, const Profile& profile, bool or_less) {
  std::vector<Picks> all;
  for (std::size_t pass = 0; pass < picks.size(); ++pass) {
    for (std::size_t i = 0; or_less && i < picks[pass].size(); ++i) {
      std::vector<Pick>& fewer = all.emplace_back(picks)[pass];
      fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(i));
    }
    const std::vector<Unit>& units = profile.models[pass].units;
    for (int i = 0; i < std::ssize(units); ++i) {
      const auto decides_it = [i](const Pick& pick) { return pick.region == i && pick.steps == 0; };
      if (gains_from_checkpoint(units[i]) && std::ranges::none_of(picks[pass], decides_it))
        all.emplace_back(picks)[pass].push_back({i, checkpoint_option});
    }
  }
  return all;
}

class Refiner {
 public:
  Refiner(const std::function<std::optional<Trial>(const Proposal&)>& run) : run_(run) {}

  bool is_spent() const { return trials_left_ == 0 || effort_left_ <= 0; }

  void try_out(Picks picks) {
    for (std::vector<Pick>& list : picks) std::ranges::sort(list);
    if (is_spent() || !tried_.insert(picks).second) return;
    --trials_left_;
    Proposal proposal{std::move(picks)};
    const std::optional<Trial> trial = run_(proposal);
    if (!trial) return;
    effort_left_ -= trial->effort;
    proposal.is_measured = true;
    proposal.peak = trial->reserved_bytes;
    proposal.cost = std::max<std::int64_t>(trial->extra_cost, 0);
    for (const std::vector<Pick>& list : proposal.picks) proposal.cost += std::ssize(list);
    results.push_back(std::move(proposal));
  }

  /// From keeping everything, adds the checkpoint that frees the most for its cost, and again.
  void descend(const Profile& profile, std::int64_t trials) {
    const std::int64_t until = trials_left_ - trials;
    try_out(Picks(profile.models.size()));
    for (std::size_t at = results.size() - 1; at < results.size() && trials_left_ > until;) {
      const Proposal from = results[at];
      const std::size_t first = results.size();
      for (Picks& picks : neighbours_of(from.picks, profile, false)) try_out(std::move(picks));
      double best = 0;
      at = SIZE_MAX;
      for (std::size_t i = first; i < results.size(); ++i) {
        const double gain = static_cast<double>(from.peak - results[i].peak) /
                            static_cast<double>(std::max<std::int64_t>(results[i].cost - from.cost, 1));
        if (gain > std::exchange(best, std::max(best, gain))) at = i;
      }
    }
  }

  /// Tries the neighbours of the schedules that none beats in both bytes and cost, smallest first.
  void explore(const Profile& profile) {
    while (!is_spent()) {
      std::ranges::stable_sort(results, {},
                               [](const Proposal& result) { return std::pair(result.peak, result.cost); });
      std::int64_t cheapest = INT64_MAX;
      const auto next = std::ranges::find_if(results, [&](const Proposal& result) {
        return result.cost < std::exchange(cheapest, std::min(cheapest, result.cost)) &&
               !explored_.contains(result.picks);
      });
      if (next == results.end()) return;
      for (Picks& picks : neighbours_of(*explored_.insert(next->picks).first, profile, true))
        try_out(std::move(picks));
    }
  }

  std::vector<Proposal> results;

 private:
  const std::function<std::optional<Trial>(const Proposal&)>& run_;
  std::int64_t trials_left_ = most_trials;
  std::int64_t effort_left_ = most_effort;
  std::set<Picks> tried_;
  std::set<Picks> explored_;
};

}  // namespace

std::vector<Proposal> refine(const Profile& profile, std::vector<Proposal> proposals,
                             const std::function<std::optional<Trial>(const Proposal&)>& run) {
  if (proposals.empty() || profile.nodes * least_trials > most_effort / effort_per_node) return proposals;
  const std::optional<Trial> typical = run(proposals[proposals.size() / 2]);
  const std::int64_t trials =
      typical ? std::min(most_effort / (typical->effort + 1), most_trials) : most_trials;
  if (trials < least_trials) return proposals;
  Refiner refiner(run);
  refiner.descend(profile, trials / 3);
  // Another third of the trials go to the solver's proposals. The rest of those keep its figures.
  const std::int64_t stride = 3 * std::ssize(proposals) / trials + 1;
  std::vector<Proposal> refined;
  for (std::int64_t i = 0; i < std::ssize(proposals); ++i) {
    Proposal& proposal = proposals[proposals.size() - 1 - i];
    if (i % stride == 0 && !refiner.is_spent())
      refiner.try_out(std::move(proposal.picks));
    else
      refined.push_back(std::move(proposal));
  }
  refiner.explore(profile);
  std::ranges::move(refiner.results, std::back_inserter(refined));
  std::ranges::stable_sort(refined, {}, &Proposal::cost);
  return refined;
}

}  // namespace halftape
