#include "models/lora.h"

#include <halftape/factories.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "array/buffer.h"
#include "core/text.h"
#include "models/hugging_face.h"
#include "nn/module_state.h"
#include "ops/dropout.h"
#include "ops/matmul.h"

namespace halftape::train {
namespace {

/// Names each site by its weight's path in the model, and counts the modules that have each weight.
struct SiteFinder {
  void visit(const nn::Module& module, const std::string& prefix) {
    if (!seen.insert(&module).second) return;
    auto* layer = dynamic_cast<nn::Adaptable*>(const_cast<nn::Module*>(&module));
    for (const auto& [name, parameter] : nn::ModuleState::of(module).parameters) {
      ++owners[&parameter.impl()];
      if (layer != nullptr && parameter.is_same(layer->adapted_weight()))
        sites.push_back({prefix + name, layer});
    }
    for (const auto& [name, child] : module.named_children()) visit(*child, prefix + name + '.');
  }

  std::vector<LoraSite> sites;
  std::set<const nn::Module*> seen;
  std::map<const TensorImpl*, int> owners;
};

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

bool is_target(const LoraSite& site, const std::string& target) {
  return lower_case(target) == "all-linear" ? !site.is_head : has_ending(site.name, target);
}

}  // namespace

Lora::Lora(const nn::Adaptable& layer, const LoraOptions& options) : options_(options) {
  check(options.rank > 0 && options.rank <= max_lora_rank, "LoRA: expected a rank from 1 to ", max_lora_rank,
        ", got ", options.rank);
  checked_probability("LoRA", options.dropout);
  options_.alpha = options.alpha.value_or(2 * static_cast<double>(options.rank));
  check(std::isfinite(*options_.alpha), "LoRA: expected a finite alpha");
  const Tensor& weight = layer.adapted_weight();
  const Shape& shape = layer.weight_shape();
  const TensorOptions where{layer.is_quantized() ? DType::f32 : compute_dtype(weight.dtype()),
                            weight.device()};
  const double bound = 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(shape[1], 1)));
  down_ = register_parameter("lora_A", rand({options.rank, shape[1]}, where).sub_(0.5).mul_(2 * bound));
  up_ = register_parameter("lora_B", zeros({shape[0], options.rank}, where));
}

Tensor Lora::forward(const Tensor& x, const Tensor& y) {
  // The first matmul carries the scale, and the second the sum.
  return add_linear(
      y, scaled_linear(dropout(x, options_.dropout, is_training()), down_, lora_scale(options_)), up_);
}

double lora_scale(const LoraOptions& options) {
  const auto rank = static_cast<double>(options.rank);
  return options.alpha.value() / (options.rank_stabilized ? std::sqrt(rank) : rank);
}

Tensor with_correction(const Tensor& weight, const Tensor& down, const Tensor& up, double scale) {
  const NoGrad no_tape;
  const Autocast exact({.enabled = false});
  const DType wide = compute_dtype(weight.dtype());
  return add_linear(weight.to(wide), up.to(wide) * scale, transpose(down.to(wide), 0, 1));
}

std::vector<LoraSite> lora_sites(const nn::Module& model) {
  SiteFinder finder;
  finder.visit(model, "");
  const auto* language_model = dynamic_cast<const LanguageModel*>(&model);
  const FileLayout layout = language_model != nullptr ? language_model->file_layout() : FileLayout();
  for (LoraSite& site : finder.sites) {
    site.is_head = language_model != nullptr && !site.name.starts_with(language_model->blocks_name() + '.');
    site.is_tied = finder.owners.at(&site.layer->adapted_weight().impl()) > 1;
    site.is_transposed = layout.transposes_blocks && !site.is_head;
    site.name = name_in_file(layout, site.name);
    if (site.name.ends_with("weight"))
      site.name.resize(
          std::max<std::int64_t>(std::ssize(site.name) - std::ssize(std::string_view(".weight")), 0));
  }
  return finder.sites;
}

bool has_ending(std::string_view name, std::string_view ending) {
  return name.ends_with(ending) &&
         (name.size() == ending.size() || name[name.size() - ending.size() - 1] == '.');
}

bool has_lora(const nn::Module& model) {
  return std::ranges::any_of(lora_sites(model), [](const LoraSite& site) { return site.lora() != nullptr; });
}

void freeze_for_lora(nn::Module& model) {
  for (const LoraSite& site : lora_sites(model))
    check(!site.layer->adapter(), "LoRA: '", site.name, "' has an adapter already; merge that first");
  for (const Tensor& parameter : model.parameters()) parameter.set_requires_grad(false);
}

void add_lora(nn::Module& model, const LoraOptions& options) {
  const std::vector<LoraSite> sites = lora_sites(model);
  const std::vector<std::string> targets =
      options.targets.empty() ? std::vector<std::string>{"all-linear"} : options.targets;
  std::set<std::string_view> known;
  for (const LoraSite& site : sites) known.insert(last_part(site.name));
  for (const std::string& target : targets) {
    check(std::ranges::any_of(sites, [&](const LoraSite& site) { return is_target(site, target); }),
          "LoRA: the target '", target, "' names no linear layer; the model has ", listing(known, 12));
  }
  model.parameters();  // Throws if a layer is still lazy.
  std::vector<std::pair<nn::Adaptable*, std::shared_ptr<Lora>>> adapters;
  for (const LoraSite& site : sites) {
    if (std::ranges::any_of(targets, [&](const std::string& target) { return is_target(site, target); }))
      adapters.emplace_back(site.layer, std::make_shared<Lora>(*site.layer, options));
  }
  freeze_for_lora(model);
  for (const auto& [layer, lora] : adapters) layer->set_adapter(lora);
}

void check_mergeable(const LoraSite& site) {
  check(!site.layer->is_quantized(), "LoRA: the weight of '", site.name,
        "' is quantised, which would round the adapter away; merge into the model as it is in its folder");
  check(!site.is_tied, "LoRA: the weight of '", site.name,
        "' is tied to another layer's, which merging would change too");
}

void merge_lora(nn::Module& model) {
  std::vector<LoraSite> sites = lora_sites(model);
  std::erase_if(sites, [](const LoraSite& site) { return !site.lora(); });
  std::ranges::for_each(sites, check_mergeable);
  for (const LoraSite& site : sites) {
    const Tensor& weight = site.layer->adapted_weight();
    const std::shared_ptr<Lora> lora = site.lora();
    weight.detach().copy_(with_correction(weight, lora->down(), lora->up(), lora_scale(lora->options())));
    site.layer->set_adapter(nullptr);
  }
}

}  // namespace halftape::train
