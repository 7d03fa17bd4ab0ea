#include "models/quantized.h"

#include <algorithm>

#include "core/check.h"
#include "models/lora.h"
#include "nn/state_dict.h"

namespace halftape::train {

void quantize_blocks(LanguageModel& model) {
  for (const LoraSite& site : lora_sites(model)) {
    if (site.is_head) continue;
    site.layer->adapted_weight().set_requires_grad(false);
    site.layer->quantize_nf4();
  }
}

bool has_quantized_layer(const nn::Module& model) {
  return std::ranges::any_of(lora_sites(model),
                             [](const LoraSite& site) { return site.layer->is_quantized(); });
}

std::int64_t count_parameters(const nn::Module& model) {
  std::int64_t count = 0;
  for (const Tensor& parameter : model.parameters()) count += parameter.numel();
  for (const LoraSite& site : lora_sites(model))
    count += site.layer->weight_shape().numel() - site.layer->adapted_weight().numel();
  return count;
}

StoredStateDict quantized_as_read(const LanguageModel& model, StoredStateDict stored) {
  for (const LoraSite& site : lora_sites(model)) {
    const auto found = stored.find(site.name + ".weight");
    if (!site.layer->is_quantized() || found == stored.end()) continue;
    const StoredTensor source = found->second;
    const Shape shape = site.layer->weight_shape();
    const bool transposed = site.is_transposed;
    const Shape in_file = transposed ? Shape{shape[1], shape[0]} : shape;
    check(source.shape == in_file && is_floating(source.dtype),
          "the weights do not fit the model: expected '", found->first, "' to be floating and ", in_file,
          ", got ", source.dtype, ' ', source.shape);

    const Tensor& bytes = site.layer->adapted_weight();
    const auto read = [source, shape, transposed, device = bytes.device()] {
      if (const auto* reader = source.read.target<RowReader>(); reader != nullptr && !transposed)
        return Nf4Matrix(shape, device, reader->rows).bytes();
      const Tensor whole = transposed ? transpose(source.read(), 0, 1) : source.read();
      const auto rows = [&](std::int64_t begin, std::int64_t end) { return slice(whole, 0, begin, end); };
      return Nf4Matrix(shape, device, rows).bytes();
    };
    found->second = {bytes.shape(), bytes.dtype(), read};
  }
  return stored;
}

}  // namespace halftape::train
