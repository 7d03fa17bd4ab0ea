#pragma once

#include <halftape/train/job.h>

#include <cstdint>
#include <string>

namespace halftape::cli {

struct TrainSummary {
  Device device;
  std::string precision;
  /// Empty if nothing was saved.
  std::string out;
  int ranks = 1;
  std::int64_t parameters = 0;
  train::JobReport report = {};
  std::int64_t skipped_steps = 0;
  bool interrupted = false;
  /// Raw bytes.
  std::string sample = {};
  std::int64_t trained_parameters = 0;
  double epochs = 0;
  std::optional<train::PackingReport> packing = {};
};

void print_text(const TrainSummary& summary);
void print_json(const TrainSummary& summary);

}  // namespace halftape::cli
