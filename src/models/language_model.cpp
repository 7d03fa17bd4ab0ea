#include <halftape/autocast.h>
#include <halftape/train/language_model.h>

#include <algorithm>

#include "array/buffer.h"
#include "core/check.h"
#include "nn/module_state.h"
#include "ops/tables.h"

namespace halftape::train {
namespace {

nn::Module* child_named(const nn::Module& module, const std::string& name) {
  for (const auto& [own, child] : module.named_children()) {
    if (own == name) return child.get();
  }
  return nullptr;
}

}  // namespace

void LanguageModel::set_compute_options(const ComputeOptions& options) {
  check(options.residual == DType::f32 || options.residual == DType::bf16,
        "LanguageModel: expected a residual stream in f32 or bf16, got ", options.residual);
  check(options.head_rows.value_or(1) > 0, "LanguageModel: expected a positive head_rows");
  nn::ModuleState::of(*this).revision.advance();
  compute_options_ = options;
}

Tensor LanguageModel::as_residual(const Tensor& rows) const {
  const DType wide = compute_dtype(rows.dtype());
  const bool is_narrow = wide == DType::f32 && autocast_dtype(rows.device()) == compute_options_.residual;
  return rows.to(is_narrow ? compute_options_.residual : wide);
}

Tensor LanguageModel::checked_features(const Tensor& tokens, const Context& context) {
  const std::int64_t room = max_length() - context.past;
  check(tokens.dim() == 2 && tokens.size(1) <= room, "LanguageModel: expected tokens [batch, at most ", room,
        "], got ", tokens.shape());
  if (const Tensor& positions = context.document_positions; positions.defined())
    check(positions.shape() == tokens.shape(), "LanguageModel: expected positions ", tokens.shape(), ", got ",
          positions.shape());
  return features(tokens, context);
}

nn::Module* LanguageModel::adapted_head() const {
  auto* head = dynamic_cast<nn::Adaptable*>(child_named(*this, "lm_head"));
  return head != nullptr && head->adapter() ? head : nullptr;
}

Tensor LanguageModel::logits_of(const Tensor& features) const {
  nn::Module* head = adapted_head();
  return head != nullptr ? (*head)(features) : table_logits(features, head_weight());
}

Tensor LanguageModel::forward(const Tensor& tokens) { return logits_of(checked_features(tokens, {})); }

Tensor LanguageModel::loss(const Tensor& tokens, const Tensor& targets, Reduction reduction) {
  return loss(Batch{tokens, targets}, reduction);
}

Tensor LanguageModel::loss(const Batch& batch, Reduction reduction) {
  return call(
      [this, reduction](const Tensor& tokens, const Tensor& targets, const Tensor& positions) {
        const Tensor hidden = checked_features(tokens, {positions});
        if (adapted_head() != nullptr)
          return cross_entropy(logits_of(hidden), targets, {.reduction = reduction});
        return linear_cross_entropy(hidden, head_weight(), targets,
                                    {.reduction = reduction, .chunk_rows = compute_options_.head_rows});
      },
      batch.inputs, batch.targets, batch.positions);
}

Tensor LanguageModel::next_logits(const Tensor& tokens, std::vector<nn::KeyValueCache>& caches) {
  const nn::Module* blocks = child_named(*this, blocks_name());
  check(blocks != nullptr && !blocks->named_children().empty(), "next_logits: expected a model with blocks");
  caches.resize(blocks->named_children().size());
  const CallScope scope(*this);
  const Tensor hidden = checked_features(tokens, {.caches = caches, .past = caches.front().size()});
  return logits_of(squeeze(slice(hidden, 1, -1, hidden.size(1)), 1));
}

}  // namespace halftape::train
