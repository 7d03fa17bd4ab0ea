#include "plan/routes.h"

#include <algorithm>

#include "plan/links.h"

namespace halftape {
namespace {

/// The least memory of a long scan would take time that grows with its square. So a schedule may replay this
/// many forwards, or that many nodes.
constexpr std::int64_t most_forwards = 8;
constexpr std::int64_t most_replayed_nodes = 1 << 19;

/// Above keeping everything, and never nothing, so that of two equal schedules the plainer wins.
std::int64_t extra_cost(const Unit& unit, int option) {
  if (option == keep_option || option >= std::ssize(unit.footprints) || !unit.footprints[option]) return 0;
  return 1 + std::max<std::int64_t>(unit.footprints[option]->cost - unit.footprints[keep_option]->cost, 0);
}

/// Lays out a pass for the solver.
class PositionMaker {
 public:
  /// With a `depth`, the only option is a plain checkpoint, and only down to that depth.
  PositionMaker(const PassModel& model, std::optional<int> depth) : model_(model), depth_(depth) {
    add_span(1, model.stretches, model.outermost);
  }

  std::vector<Position> positions = std::vector<Position>(1);

 private:
  int here() const { return static_cast<int>(positions.size()) - 1; }

  Link link_of(int index) const {
    const Unit& unit = model_.units[index];
    Link link{.first_region = index, .waiting_after = model_.waiting[unit.end - 1]};
    const Footprint plain =
        unit.footprints.empty() ? Footprint() : unit.footprints[keep_option].value_or(Footprint());
    const bool replays = unit.can_replay && std::ssize(unit.footprints) > checkpoint_option &&
                         unit.footprints[checkpoint_option];
    const std::int64_t inputs = replays ? unit.footprints[checkpoint_option]->kept : 0;
    // Once any step of a scan is recomputed, what its function captured stays alive under all of them.
    std::int64_t captured = 0;
    if (replays && unit.step) {
      captured = std::max<std::int64_t>(unit.waiting_as_checkpoint - link.waiting_after, 0);
      link.waiting_after = unit.waiting_as_checkpoint;
    }
    for (int i = 0; i < std::ssize(unit.footprints); ++i) {
      std::optional<Move>& move = link.moves.emplace_back();
      if (!unit.footprints[i] || (depth_ && i > checkpoint_option)) continue;
      move = {.footprint = *unit.footprints[i], .outermost_only = unit.options[i].policy.offload};
      move->footprint.replay_peak += inputs;
      if (!unit.options[i].checkpoint && unit.options[i].parts.empty())
        move->footprint.backward_peak += captured;
      move->footprint.cost = extra_cost(unit, i);
      if (i != keep_option) move->picks = {{index, i}};
    }
    if (!replays) return link;
    link.forward_only = link.moves[checkpoint_option]->footprint;
    link.forward_only->backward_peak = 0;
    link.forward_only->cost = unit.forward_cost;
    link.skipped_cost = std::max<std::int64_t>(
        unit.forward_cost - (unit.footprints[checkpoint_option]->cost - plain.cost), 0);
    return link;
  }

  void add_span(int stretch, int end, const std::vector<int>& units) {
    const auto add_glue_up_to = [&](int next) {
      for (; stretch < next; ++stretch) {
        Move move{.footprint = model_.plain[stretch]};
        move.footprint.cost = 0;
        append_link(positions, {.moves = {move}, .waiting_after = model_.waiting[stretch]});
      }
    };
    for (std::size_t first = 0, last = 0; first < units.size(); first = ++last) {
      while (last + 1 < units.size() && follows(model_.units[units[last]], model_.units[units[last + 1]]))
        ++last;
      add_glue_up_to(model_.units[units[first]].begin);
      add_siblings(std::span(units).subspan(first, last + 1 - first));
      stretch = model_.units[units[last]].end;
    }
    add_glue_up_to(end);
  }

  static bool follows(const Unit& a, const Unit& b) {
    return a.step && b.step == *a.step + 1 && a.scan == b.scan && a.end == b.begin;
  }

  /// The steps of a scan, or one other unit.
  void add_siblings(std::span<const int> units) {
    std::vector<Link> links;
    for (const int unit : units) links.push_back(link_of(unit));
    const bool grouped = links.size() > most_steps_at_once;
    std::vector<Move> whole = grouped ? across_alike(links) : std::vector<Move>();
    if (grouped) links = in_groups(links, most_steps_at_once);
    std::vector<int> starts{here()};
    for (const Link& link : links) {
      const Unit& unit = model_.units[link.first_region];
      if (grouped || unit.children.empty() || unit.depth == depth_)
        append_link(positions, link);
      else
        add_with_inside(link);
      starts.push_back(here());
    }
    if (model_.units[units[0]].step) add_runs(positions, links, starts);
    for (Move& move : whole) positions[starts[0]].moves.emplace_back(std::move(move)).to = here();
  }

  /// The unit is crossed by its children's moves, by an option for the whole, or as a checkpoint with those
  /// inside.
  void add_with_inside(const Link& link) {
    const Unit& unit = model_.units[link.first_region];
    const int start = here();
    add_span(unit.begin, unit.end, unit.children);
    std::vector<Move>& moves = positions[start].moves;
    for (const std::optional<Move>& move : link.moves) {
      if (move && !move->picks.empty()) moves.emplace_back(*move).to = here();
    }
    if (!link.forward_only) return;
    for (int i = 0; i < std::ssize(link.moves); ++i) {
      // With a cheap policy on the whole, the footprints of its children would be others.
      const SavePolicy& policy = unit.options[i].policy;
      if (!link.moves[i] || !unit.options[i].checkpoint || policy.recompute_activations) continue;
      Move& move = moves.emplace_back(*link.moves[i]);
      move.to = here();
      move.replays = true;
      move.footprint.backward_peak = 0;
    }
  }

  const PassModel& model_;
  std::optional<int> depth_;
};

std::int64_t replayed_nodes(const PassModel& model, const std::vector<Pick>& picks) {
  std::int64_t nodes = 0;
  for (const Pick& pick : picks) {
    // The steps of a run are taken to be alike.
    nodes += model.units[pick.region].nodes * pick.steps * model.passes;
  }
  return nodes;
}

/// Cheapest first, with one list of picks each.
std::vector<Proposal> curve_of(const PassModel& model, const Profile& profile, std::size_t most,
                               std::optional<int> depth) {
  if (model.units.empty() || model.plain.empty()) return {Proposal{std::vector<std::vector<Pick>>(1)}};
  const std::vector<Position> positions = PositionMaker(model, depth).positions;
  std::vector<Proposal> curve;
  // Below the floor, dearer schedules can gain only by packing better. A few are enough.
  int under_floor = 0;
  for (const Route& route : solve(positions, most)) {
    std::vector<Pick> picks;
    for (const Route::Leg& leg : route.legs) {
      const std::vector<Pick>& more = positions[leg.from].moves[leg.move].picks;
      picks.insert(picks.end(), more.begin(), more.end());
    }
    const std::int64_t allowed = std::max(most_forwards * profile.nodes, most_replayed_nodes);
    if (!curve.empty() && replayed_nodes(model, picks) > allowed) break;
    curve.push_back({{std::move(picks)}, route.peak, route.cost});
    if (route.peak <= profile.floor && ++under_floor == 8) break;
  }
  if (profile.nodes < long_step_nodes) return curve;
  // Each may cost a slow dry run, so of those within half a percent only the smallest stays.
  std::vector<Proposal> spread;
  std::ranges::reverse(curve);
  for (Proposal& next : curve) {
    if (spread.empty() || next.peak - spread.back().peak > next.peak / 200) spread.push_back(std::move(next));
  }
  std::ranges::reverse(spread);
  return spread;
}

/// Each kind of pass has its own curve. Whichever has the highest peak takes the next step down.
void add_proposals(const Profile& profile, std::size_t most, std::optional<int> depth,
                   std::vector<Proposal>& proposals) {
  std::vector<std::vector<Proposal>> curves;
  for (const PassModel& model : profile.models) curves.push_back(curve_of(model, profile, most, depth));
  for (std::vector<std::size_t> places(curves.size());;) {
    Proposal& whole = proposals.emplace_back(Proposal{.peak = profile.floor});
    std::optional<std::size_t> highest;
    for (std::size_t i = 0; i < curves.size(); ++i) {
      const Proposal& part = curves[i][places[i]];
      whole.picks.push_back(part.picks[0]);
      whole.peak = std::max(whole.peak, part.peak);
      whole.cost += part.cost;
      if (places[i] + 1 < curves[i].size() &&
          (!highest || part.peak > curves[*highest][places[*highest]].peak))
        highest = i;
    }
    if (!highest) break;
    ++places[*highest];
  }
}

}  // namespace

std::vector<Proposal> propose(const Profile& profile) {
  if (profile.models.empty()) return {};
  // Each may cost a dry run, so a long step gets fewer.
  const auto most =
      static_cast<std::size_t>(std::clamp<std::int64_t>(8'000'000 / (profile.nodes + 1), 64, 512));
  std::vector<Proposal> proposals;
  add_proposals(profile, most, std::nullopt, proposals);
  // Plain checkpoints of whole regions often pack better than the finer mixtures that hide them on that
  // curve.
  const auto has_long_scan = [](const PassModel& model) {
    return std::ranges::any_of(model.units, [](const Unit& unit) { return unit.step >= 32; });
  };
  const bool is_short =
      profile.nodes < long_step_nodes && std::ranges::none_of(profile.models, has_long_scan);
  for (int depth = 0; profile.rules.chain == nullptr && is_short && depth < 3; ++depth)
    add_proposals(profile, most / 4, depth, proposals);

  // Their peaks are measured, so these hold even for a step that the solver's numbers describe badly.
  for (Proposal measured : profile.measured) {
    for (std::size_t i = 0; i < measured.picks.size(); ++i) {
      for (const Pick& pick : measured.picks[i])
        measured.cost += extra_cost(profile.models[i].units[pick.region], pick.option);
    }
    proposals.push_back(std::move(measured));
  }
  std::ranges::stable_sort(proposals, {}, &Proposal::cost);
  return proposals;
}

}  // namespace halftape
