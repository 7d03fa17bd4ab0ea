#pragma once

#include <halftape/config/config.h>
#include <halftape/train/llama.h>

#include <vector>

#include "io/json.h"

namespace halftape::train {

/// From a config.json in the form of transformers 4 or 5.
RopeConfig read_rope(const config::Config& json, std::int64_t max_length);
/// In the form of transformers 4, which both versions read.
void write_rope(const RopeConfig& rope, io::Json& json);

/// Radians a position, for each pair of a head's elements.
std::vector<float> rope_frequencies(const RopeConfig& rope, std::int64_t head_size);

}  // namespace halftape::train
