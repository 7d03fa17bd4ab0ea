#include "plan/links.h"

#include <bit>
#include <map>
#include <numeric>

namespace halftape {
namespace {

/// How many of a group's own routes its scan may choose from.
constexpr std::size_t routes_per_group = 32;

/// A run holds only its first link's inputs.
Footprint run_on(Footprint run, const Footprint& next) {
  const std::int64_t inputs = run.kept;
  run = run.then(next);
  run.kept = inputs;
  return run;
}

void append_move(Move& total, const Move& move, bool in_replay) {
  total.picks.insert(total.picks.end(), move.picks.begin(), move.picks.end());
  total.outermost_only |= move.outermost_only;
  if (in_replay)
    total.footprint.cost += move.footprint.cost;
  else
    total.footprint = total.footprint.then(move.footprint);
}

std::optional<Move> with_one_option(std::span<const Link> steps, std::size_t option) {
  Move total;
  for (const Link& step : steps) {
    if (step.moves.empty() || !step.moves[0]) return std::nullopt;
    // A step that lacks the option keeps everything.
    append_move(total,
                option < step.moves.size() && step.moves[option] ? *step.moves[option] : *step.moves[0],
                false);
  }
  return total;
}

std::vector<Position> positions_of(std::span<const Link> links) {
  std::vector<Position> positions(1);
  for (const Link& link : links) append_link(positions, link);
  std::vector<int> starts(positions.size());
  std::iota(starts.begin(), starts.end(), 0);
  add_runs(positions, links, starts);
  return positions;
}

Move as_one_move(const std::vector<Position>& positions, const Route& route, std::int64_t peak) {
  Move total;
  for (const Route::Leg& leg : route.legs)
    append_move(total, positions[leg.from].moves[leg.move], leg.in_replay);
  total.footprint.backward_peak = peak;
  return total;
}

/// Every length of run among few links. Among many, the longer ones are about 3% apart.
bool is_worth_trying(std::size_t length, std::size_t links) {
  return links <= 128 || length % std::max<std::size_t>(std::bit_floor(length) / 32, 1) == 0;
}

/// All that the solver sees of a replay, apart from what lies under the whole of it.
std::vector<std::int64_t> signature_of(const std::vector<Position>& positions) {
  const std::int64_t base = positions.back().waiting;
  std::vector<std::int64_t> numbers;
  for (const Position& position : positions) {
    numbers.push_back(&position == positions.data() ? 0 : position.waiting - base);
    for (const Move& move : position.moves) {
      const Footprint& own = move.footprint;
      numbers.insert(numbers.end(),
                     {move.to,
                      move.replays          ? 1
                      : move.outermost_only ? 2
                                            : 0,
                      own.kept, own.replay_peak, move.replays ? 0 : own.backward_peak - base, own.cost});
    }
  }
  return numbers;
}

class Grouper {
 public:
  explicit Grouper(std::size_t most) : most_(most) {}

  std::vector<Link> groups_of(std::span<const Link> steps, std::size_t most) {
    if (steps.size() <= most) return {steps.begin(), steps.end()};
    const std::size_t length = (steps.size() + most - 1) / most;
    std::vector<Link> groups;
    for (std::size_t first = 0; first < steps.size(); first += length)
      groups.push_back(group_of(steps.subspan(first, std::min(length, steps.size() - first))));
    return groups;
  }

 private:
  Link group_of(std::span<const Link> steps) {
    Link group{steps[0].first_region, static_cast<int>(steps.size()), {},
               steps[0].forward_only, steps.back().skipped_cost,      steps.back().waiting_after};
    std::size_t options = 0;
    for (const Link& step : steps) options = std::max(options, step.moves.size());
    for (std::size_t i = 0; i < options; ++i) group.moves.push_back(with_one_option(steps, i));
    for (const Link& step : steps.subspan(1)) {
      group.forward_only = group.forward_only && step.forward_only
                               ? std::optional(run_on(*group.forward_only, *step.forward_only))
                               : std::nullopt;
    }

    // Steps that differ could cost a solution for every group, so after a few the groups get coarser.
    const std::vector<Position> positions =
        positions_of(groups_of(steps, solved_.size() < 8 ? most_ : most_ / 8));
    const auto [found, is_new] = solved_.try_emplace(signature_of(positions));
    const std::int64_t base = positions.back().waiting;
    if (is_new) {
      found->second = solve(positions, routes_per_group, Crossing::replay);
      for (Route& route : found->second) route.peak -= base;
    }

    for (const Route& route : found->second)
      group.moves.emplace_back(as_one_move(positions, route, base + route.peak));
    return group;
  }

  std::size_t most_;
  std::map<std::vector<std::int64_t>, std::vector<Route>> solved_;
};

}  // namespace

void append_link(std::vector<Position>& positions, const Link& link) {
  for (const std::optional<Move>& move : link.moves) {
    if (move) positions.back().moves.emplace_back(*move).to = static_cast<int>(positions.size());
  }
  positions.push_back({link.waiting_after});
}

void add_runs(std::vector<Position>& positions, std::span<const Link> links, const std::vector<int>& starts) {
  for (std::size_t first = 0; first < links.size(); ++first) {
    Footprint run;
    int steps = 0;
    for (std::size_t last = first; last < links.size() && links[last].forward_only; ++last) {
      run = last == first ? *links[last].forward_only : run_on(run, *links[last].forward_only);
      steps += links[last].steps;
      if (!is_worth_trying(last + 1 - first, links.size())) continue;
      Move move{starts[last + 1], run, {{links[first].first_region, 0, steps}}, true};
      move.footprint.cost += 1 - links[last].skipped_cost;
      positions[starts[first]].moves.push_back(std::move(move));
    }
  }
}

std::vector<Move> across_alike(std::span<const Link> steps) {
  constexpr std::size_t most_steps = 2048;
  constexpr std::size_t most_routes = 256;
  const auto is_alike = [&](const Link& step) {
    const Link& typical = steps[steps.size() / 2];
    const auto same = [&](const std::optional<Move>& a, const std::optional<Move>& b) {
      // The steps at the ends may lack a gradient or two.
      const bool at_an_end = &step == &steps.front() || &step == &steps.back();
      return a.has_value() == b.has_value() && (!a || at_an_end || a->footprint.kept == b->footprint.kept);
    };
    return step.forward_only && std::ranges::equal(step.moves, typical.moves, same);
  };
  if (steps.size() > most_steps || !std::ranges::all_of(steps, is_alike)) return {};
  const std::vector<Position> positions = positions_of(steps);
  std::vector<Move> moves;
  for (const Route& route : solve(positions, most_routes, Crossing::alike_replay))
    moves.push_back(as_one_move(positions, route, route.peak));
  return moves;
}

std::vector<Link> in_groups(std::span<const Link> steps, std::size_t most) {
  return Grouper(most).groups_of(steps, most);
}

}  // namespace halftape
