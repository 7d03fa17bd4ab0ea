#pragma once

#include <halftape/memory.h>

#include <cstdint>
#include <string>
#include <vector>

namespace halftape::cli {

struct TrainSummary {
  Device device;
  std::string precision;
  std::int64_t parameters = 0;
  std::vector<float> losses = {};
  double step_ms = 0;
  double tokens_per_s = 0;
  std::int64_t skipped_steps = 0;
  MemoryStats memory = {};
  /// Raw bytes.
  std::string sample = {};
};

void print_text(const TrainSummary& summary);
void print_json(const TrainSummary& summary);

}  // namespace halftape::cli
