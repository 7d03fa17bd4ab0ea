#pragma once

#include <halftape/nn/key_value_cache.h>
#include <halftape/nn/layers.h>
#include <halftape/train/dataset.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

inline constexpr std::int64_t max_layers = 10000;

/// The format of the blocks' matrices. Quantised ones are frozen.
enum class Quantization { none, nf4 };

/// How a model is built.
struct ModelOptions {
  /// Of the matrices. A model of another type than FP32 is frozen, unless `trains_bf16`.
  DType dtype = DType::f32;
  Device device = {};
  /// Off where a file is about to give the weights their values.
  bool random_weights = true;
  Quantization quantize = Quantization::none;
  /// Trains a BF16 model as it is, with no FP32 copy. The optimiser then rounds it stochastically.
  bool trains_bf16 = false;

  bool is_trained() const { return dtype == DType::f32 || (dtype == DType::bf16 && trains_bf16); }
};

/// Trades of memory, speed and precision in a model's calls. Each changes the bits, so no plan chooses it.
struct ComputeOptions {
  /// `bf16` halves the residual stream and its gradient, wherever autocast is in BF16.
  DType residual = DType::f32;
  /// The rows of logits that the loss holds at once. More take fewer passes over the head's gradient.
  std::optional<std::int64_t> head_rows = {};
};

/// How a model's tensors are named and laid out in a Hugging Face folder.
struct FileLayout {
  /// Comes before every name but the head's, `lm_head.weight`.
  std::string body_prefix;
  /// Pieces of the model's own names, and what the file has in their place.
  std::vector<std::pair<std::string, std::string>> renamings = {};
  /// Whether the blocks' matrices are stored [in, out].
  bool transposes_blocks = false;
  /// The endings of names that older files have, and that hold no weights.
  std::vector<std::string> ignored_endings = {};
};

/// A model that predicts each next token. The trainer, the planner, generation and the files know no more of
/// a model than this.
class LanguageModel : public nn::Module {
 public:
  /// Logits [batch, length, vocab] for tokens [batch, length].
  Tensor forward(const Tensor& tokens) override;
  /// The cross-entropy of those logits, without ever holding them all.
  Tensor loss(const Tensor& tokens, const Tensor& targets, Reduction reduction = Reduction::mean);
  /// The same for rows that may hold several documents.
  Tensor loss(const Batch& batch, Reduction reduction = Reduction::mean);
  /// The logits [batch, vocab] after the last of `tokens`, which follow those in `caches` and are added to
  /// them. It needs `NoGrad`.
  Tensor next_logits(const Tensor& tokens, std::vector<nn::KeyValueCache>& caches);

  const ComputeOptions& compute_options() const { return compute_options_; }
  void set_compute_options(const ComputeOptions& options);

  virtual std::int64_t vocab() const = 0;
  virtual std::int64_t max_length() const = 0;
  /// The name of the child that is the `nn::Sequential` of blocks.
  virtual std::string blocks_name() const = 0;
  /// The table [vocab, width] that gives the logits.
  virtual Tensor head_weight() const = 0;

  virtual FileLayout file_layout() const = 0;
  /// The text of config.json. `inherited` is a JSON object, whose other keys are passed on.
  virtual std::string config_json(const std::string& inherited) const = 0;

 protected:
  /// What a call has beside its tokens.
  struct Context {
    /// `i32 [batch, length]`, if the rows hold several documents.
    Tensor document_positions = {};
    /// Empty, or one for each block.
    std::span<nn::KeyValueCache> caches = {};
    /// How many tokens come before this call's.
    std::int64_t past = 0;
  };

  /// Converts the embedded tokens to the residual stream's type.
  Tensor as_residual(const Tensor& rows) const;
  /// What the head reads: [batch, length, width].
  virtual Tensor features(const Tensor& tokens, const Context& context) = 0;

 private:
  Tensor checked_features(const Tensor& tokens, const Context& context);
  /// Null unless the model has the layer `lm_head`, with an adapter.
  nn::Module* adapted_head() const;
  Tensor logits_of(const Tensor& features) const;

  ComputeOptions compute_options_;
};

}  // namespace halftape::train
#pragma GCC visibility pop
