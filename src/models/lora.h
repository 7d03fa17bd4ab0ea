#pragma once

#include <halftape/train/lora.h>

#include <memory>
#include <string_view>

namespace halftape::train {

inline constexpr std::int64_t max_lora_rank = 65536;

class Lora final : public nn::Adapter {
 public:
  /// The targets are not read.
  Lora(const nn::Adaptable& layer, const LoraOptions& options);

  Tensor forward(const Tensor& x, const Tensor& y) override;

  /// With `alpha` filled in.
  const LoraOptions& options() const { return options_; }
  const Tensor& down() const { return down_; }
  const Tensor& up() const { return up_; }

 private:
  LoraOptions options_;
  /// A [rank, in] and B [out, rank].
  Tensor down_;
  Tensor up_;
};

double lora_scale(const LoraOptions& options);
/// `weight` plus the correction, in FP32.
Tensor with_correction(const Tensor& weight, const Tensor& down, const Tensor& up, double scale);

/// A layer that can take an adapter.
struct LoraSite {
  /// Null if it has none.
  std::shared_ptr<Lora> lora() const { return std::dynamic_pointer_cast<Lora>(layer->adapter()); }

  /// As PEFT knows it.
  std::string name;
  nn::Adaptable* layer;
  bool is_head = false;
  /// Whether another layer has its weight too.
  bool is_tied = false;
  /// Whether its file holds it [in, out].
  bool is_transposed = false;
};

std::vector<LoraSite> lora_sites(const nn::Module& model);
/// Whether `ending` is the name, or what follows one of its dots.
bool has_ending(std::string_view name, std::string_view ending);
/// Throws if the model has an adapter already. Else freezes it.
void freeze_for_lora(nn::Module& model);
void check_mergeable(const LoraSite& site);

/// By its name in the model's state dict.
inline bool is_adapter_weight(std::string_view name) {
  return has_ending(name, "adapter.lora_A") || has_ending(name, "adapter.lora_B");
}

}  // namespace halftape::train
