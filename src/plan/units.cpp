#include "plan/units.h"

#include <algorithm>
#include <queue>

namespace halftape {
namespace {

/// Bounds the solver's work. Beyond it, a region is decided about as a whole.
constexpr std::size_t most_inner_units = 400;
/// Each costs the profile a dry run.
constexpr std::size_t most_parts_tried_alone = 4;

std::vector<SaveOption> options_for(const std::vector<std::string>& parts, bool offload) {
  constexpr SavePolicy cheap = SavePolicy::cheap();
  constexpr SavePolicy cheap_and_offload{true, true, true, true};
  std::vector<SaveOption> options{{},
                                  {.checkpoint = true},
                                  {cheap},
                                  {{.recompute_activations = true}},
                                  {{.recompute_casts = true}},
                                  {{.recompute_activations = true, .recompute_casts = true}},
                                  {cheap, {}, true}};
  if (offload) options.push_back({{.offload = true}, {}, true});
  if (offload) options.push_back({cheap_and_offload, {}, true});
  if (parts.empty()) return options;
  options.push_back({cheap, parts});
  options.push_back({cheap, parts, true});
  if (offload) options.push_back({cheap_and_offload, parts, true});
  for (std::size_t i = 0; parts.size() > 1 && i < std::min(parts.size(), most_parts_tried_alone); ++i)
    options.push_back({cheap, {parts[i]}});
  return options;
}

bool is_within(const std::string& path, const std::string& outer) {
  return path.starts_with(outer) && (path.size() == outer.size() || path[outer.size()] == '.');
}

class UnitChooser {
 public:
  UnitChooser(const Outline& outline, const UnitRules& rules)
      : outline_(outline), rules_(rules), chosen_(outline.size()) {
    if (rules.chain != nullptr)
      choose_blocks();
    else
      choose_largest();
    add_children(0, -1);
    model_.stretches = stretch_ + 1;
  }

  PassModel take() { return std::move(model_); }

 private:
  void choose_blocks() {
    for (const RegionCall& call : outline_) {
      if (call.module != static_cast<const nn::Module*>(rules_.chain)) continue;
      for (const int child : call.children) chosen_[child] = outline_[child].step.has_value();
    }
  }

  bool is_pinned(const RegionCall& call) const {
    return std::ranges::any_of(rules_.pinned,
                               [&](const RegionChoice& pin) { return is_within(call.path, pin.path); });
  }

  /// A step that saves nothing is a unit too, since a run may cross it.
  std::vector<int> children_worth_choosing(const RegionCall& call) const {
    std::vector<int> worth;
    for (const int child : is_pinned(call) ? std::vector<int>() : call.children) {
      const RegionCall& inner = outline_[child];
      if (!inner.in_checkpoint && (inner.nodes > 0 || inner.step)) worth.push_back(child);
    }
    // A scan that has runs of its own keeps them.
    const auto in_run = [&](int child) { return outline_[child].step && outline_[child].in_checkpoint; };
    return std::ranges::any_of(call.children, in_run) ? std::vector<int>() : worth;
  }

  void choose_largest() {
    std::priority_queue<std::pair<std::int64_t, int>> largest;
    largest.emplace(0, 0);
    for (std::size_t count = 0; !largest.empty();) {
      const int parent = -largest.top().second;
      largest.pop();
      const std::vector<int> children = children_worth_choosing(outline_[parent]);
      const std::size_t added = std::min(children.size(), most_steps_at_once);
      // The outermost scans matter most, however many there are.
      const bool is_long = children.size() > most_steps_at_once;
      if (count + added > most_inner_units && !(is_long && count < 4 * most_inner_units)) continue;
      count += added;
      for (const int child : children) {
        chosen_[child] = true;
        if (!is_long || !outline_[child].step) largest.emplace(outline_[child].saved_bytes, -child);
      }
    }
  }

  std::vector<std::string> parts_of(const RegionCall& call) const {
    if (rules_.chain != nullptr) return (*rules_.chain)[*call.step].parts();
    std::vector<std::string> parts;
    for (const int child : children_worth_choosing(call)) {
      if (!chosen_[child] && outline_[child].nodes > 1) parts.push_back(outline_[child].name);
    }
    return parts.size() > 1 ? parts : std::vector<std::string>();
  }

  /// Starts a stretch, unless nothing has happened in the last one.
  int cut(std::int64_t events, bool even_if_empty) {
    if (std::exchange(events_at_cut_, events) != events || even_if_empty) ++stretch_;
    return stretch_;
  }

  void add_children(int call, int parent) {
    for (const int child : outline_[call].children) {
      if (chosen_[child])
        add_unit(child, call, parent);
      else
        add_children(child, parent);
    }
  }

  void add_unit(int call_index, int caller, int parent) {
    const RegionCall& call = outline_[call_index];
    const int index = static_cast<int>(model_.units.size());
    if (!model_.unit_at.try_emplace(call.path, index).second) return;
    (parent < 0 ? model_.outermost : model_.units[parent].children).push_back(index);
    Unit unit{call.path,  call.step,      caller, parent < 0 ? 0 : model_.units[parent].depth + 1,
              call.nodes, call.block_call};
    unit.options = options_for(parts_of(call), rules_.offload);
    if (is_pinned(call)) unit.options.resize(1);
    unit.can_replay = std::ranges::none_of(rules_.pinned, [&](const RegionChoice& pin) {
      return !pin.option.checkpoint && (is_within(pin.path, call.path) || is_within(call.path, pin.path));
    });
    unit.begin = cut(call.events_at_ends.first, stretch_ == 0);
    model_.units.push_back(std::move(unit));
    add_children(call_index, index);
    model_.units[index].end = cut(call.events_at_ends.second, stretch_ == model_.units[index].begin);
  }

  const Outline& outline_;
  const UnitRules& rules_;
  std::vector<bool> chosen_;
  PassModel model_;
  int stretch_ = 0;
  std::int64_t events_at_cut_ = -1;
};

}  // namespace

PassModel choose_units(const Outline& outline, const UnitRules& rules) {
  return UnitChooser(outline, rules).take();
}

}  // namespace halftape
