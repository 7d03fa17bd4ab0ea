#pragma once

#include <halftape/state_dict.h>
#include <halftape/train/language_model.h>

#include "core/export.h"

namespace halftape::train {

/// Freezes and quantises each linear layer of the blocks.
void quantize_blocks(LanguageModel& model);
bool has_quantized_layer(const nn::Module& model);
/// A quantised matrix counts its values, not its bytes.
HT_EXPORT std::int64_t count_parameters(const nn::Module& model);
/// Makes each of a folder's matrices whose layer is quantised give that layer's bytes when it is read.
StoredStateDict quantized_as_read(const LanguageModel& model, StoredStateDict stored);

}  // namespace halftape::train
