#include "plan/chain.h"

#include <algorithm>

#include "core/text.h"

namespace halftape {
namespace {

void list_chains(nn::Module& module, const std::string& name, std::vector<PlannedChain>& found) {
  if (auto* blocks = dynamic_cast<nn::Sequential*>(&module)) found.push_back({blocks, name});
  for (const auto& [child_name, child] : module.named_children())
    list_chains(*child, concat(name, name.empty() ? "" : ".", child_name), found);
}

/// Those outside its largest block. So a stack of blocks beats both a wrapper around it and a chain inside
/// one.
std::size_t spread_weights(const PlannedChain& chain) {
  std::size_t total = 0;
  std::size_t largest = 0;
  for (const auto& child : chain.blocks->named_children()) {
    std::size_t bytes = 0;
    for (const Tensor& parameter : child.second->parameters()) bytes += parameter.nbytes();
    total += bytes;
    largest = std::max(largest, bytes);
  }
  return total - largest;
}

}  // namespace

PlannedChain PlannedChain::find(nn::Module& model, const std::optional<std::string>& name) {
  std::vector<PlannedChain> chains;
  list_chains(model, "", chains);
  const auto chosen = name ? std::ranges::find(chains, *name, &PlannedChain::name)
                           : std::ranges::max_element(chains, {}, spread_weights);
  check(chosen != chains.end(), "plan: expected the model to be or to hold an nn::Sequential",
        name ? " named '" + *name + "'" : "");
  return *chosen;
}

Plan PlannedChain::schedule() const {
  Plan plan{.chain = name, .runs = blocks->checkpoint_runs()};
  for (const auto& child : blocks->named_children()) plan.blocks.push_back(child.second->save_option());
  return plan;
}

void PlannedChain::set_schedule(const Plan& plan) const {
  check(plan.blocks.size() == blocks->size(), "plan: it is for ", plan.blocks.size(),
        " blocks, but the model has ", blocks->size());
  const Plan before = schedule();
  const auto set = [&](const Plan& wanted) {
    blocks->set_checkpoint_runs(wanted.runs);
    for (std::size_t i = 0; i < blocks->size(); ++i) (*blocks)[i].set_save_option(wanted.blocks[i]);
  };
  try {
    set(plan);
  } catch (const Error&) {
    set(before);
    throw;
  }
}

std::vector<nn::SaveOption> options_for(const nn::Module& block, bool offload) {
  constexpr SavePolicy cheap = SavePolicy::cheap();
  const std::vector<std::string> parts = block.parts();
  std::vector<nn::SaveOption> options{{},
                                      {.checkpoint = true},
                                      {{.recompute_activations = true}},
                                      {{.recompute_casts = true}},
                                      {{.recompute_activations = true, .recompute_casts = true}},
                                      {cheap},
                                      {cheap, {}, true}};
  if (offload) options.push_back({{.offload = true}, {}, true});
  if (offload) options.push_back({{true, true, true, true}, {}, true});
  if (parts.empty()) return options;
  options.push_back({cheap, parts});
  options.push_back({cheap, parts, true});
  if (offload) options.push_back({{true, true, true, true}, parts, true});
  for (std::size_t i = 0; i < parts.size() && parts.size() > 1; ++i) options.push_back({cheap, {parts[i]}});
  return options;
}

}  // namespace halftape
