#include "plan/subject.h"

#include <algorithm>

#include "core/text.h"
#include "nn/module_state.h"

namespace halftape {
namespace {

void list_chains(nn::Module& module, const std::string& name, std::vector<Subject>& found) {
  if (auto* blocks = dynamic_cast<nn::Sequential*>(&module)) found.push_back({nullptr, blocks, name});
  for (const auto& [child_name, child] : module.named_children())
    list_chains(*child, concat(name, name.empty() ? "" : ".", child_name), found);
}

/// Those outside its largest block. So a stack of blocks beats both a wrapper around it and a chain inside
/// one.
std::size_t spread_weights(const Subject& subject) {
  std::size_t total = 0;
  std::size_t largest = 0;
  for (const auto& child : subject.chain->named_children()) {
    std::size_t bytes = 0;
    for (const Tensor& parameter : child.second->parameters()) bytes += parameter.nbytes();
    total += bytes;
    largest = std::max(largest, bytes);
  }
  return total - largest;
}

void set_blocks(nn::Sequential& chain, const Plan& plan) {
  chain.set_checkpoint_runs(plan.runs);
  for (std::size_t i = 0; i < chain.size(); ++i) {
    if (chain[i].save_option() != plan.blocks[i]) chain[i].set_save_option(plan.blocks[i]);
  }
}

std::shared_ptr<const Choices> choices_of(const Subject& subject) {
  return subject.model != nullptr ? nn::ModuleState::of(*subject.model).choices : thread_choices();
}

bool starts_at_the_model(const RegionChoice& row) {
  return row.path.substr(0, row.path.find_first_of(".#")) == model_root;
}

}  // namespace

Subject Subject::of(nn::Module& model, const std::optional<std::string>& chain_name) {
  std::vector<Subject> chains;
  list_chains(model, "", chains);
  const auto chosen = chain_name ? std::ranges::find(chains, *chain_name, &Subject::chain_name)
                                 : std::ranges::max_element(chains, {}, spread_weights);
  check(chosen != chains.end() || !chain_name,
        "plan: expected the model to be or to hold an nn::Sequential named '", chain_name.value_or(""), "'");
  return chosen != chains.end() ? Subject{&model, chosen->chain, chosen->chain_name} : Subject{&model};
}

Subject Subject::of(nn::Module& model, const Plan& plan) {
  return plan.blocks.empty() && plan.runs.empty() ? Subject{&model} : of(model, plan.chain);
}

Plan Subject::schedule() const {
  Plan plan{.chain = chain_name};
  if (const auto choices = choices_of(*this)) plan.regions = choices->rows();
  if (chain == nullptr) return plan;
  plan.runs = chain->checkpoint_runs();
  for (const auto& child : chain->named_children()) plan.blocks.push_back(child.second->save_option());
  return plan;
}

Plan Subject::keeping_everything() const {
  return {chain_name, std::vector<SaveOption>(chain != nullptr ? chain->size() : 0)};
}

void Subject::set_schedule(const Plan& plan, bool names_all) const {
  const std::size_t blocks = chain != nullptr ? chain->size() : 0;
  check(plan.blocks.size() == blocks, "plan: it is for ", plan.blocks.size(), " blocks, but ",
        model != nullptr ? concat("the model has ", blocks) : "no model was given");
  const auto choices = plan.regions.empty() && !names_all
                           ? nullptr
                           : std::make_shared<const Choices>(plan.regions, model != nullptr);

  if (chain != nullptr) {
    const Plan before = schedule();
    try {
      set_blocks(*chain, plan);
    } catch (const Error&) {
      set_blocks(*chain, before);
      throw;
    }
  }
  // A plan that stays within its model leaves another model's in force.
  const auto former = thread_choices();
  if (model == nullptr || names_all || !std::ranges::all_of(plan.regions, starts_at_the_model))
    set_thread_choices(choices);
  else if (former && (!former->for_a_model() || former == choices_of(*this)))
    set_thread_choices(nullptr);
  if (model != nullptr) nn::set_choices(*model, choices);
}

}  // namespace halftape
