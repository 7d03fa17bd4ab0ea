#pragma once

#include <halftape/dtype.h>

#include <cstdint>
#include <optional>
#include <string>

namespace halftape::cli {

/// What is not given comes from the model's preset, or from the device.
struct TrainFlags {
  std::string model = "tiny";
  std::optional<std::int64_t> layers, width, heads, vocab, batch, seq;
  std::optional<std::string> data;
  std::string device = "auto";
  std::optional<DType> precision;
  double recompute = 0;
  std::int64_t steps = 300;
  std::int64_t accumulate = 1;
  std::int64_t seed = 1337;
  std::optional<double> lr;
  std::string schedule = "cosine";
  double weight_decay = 0.1;
  double clip = 1;
  double dropout = 0;
  std::int64_t sample = 200;
  bool no_shuffle = false;
  bool json = false;
};

void run_training(const TrainFlags& flags);

}  // namespace halftape::cli
