#pragma once

#include <memory>

#include "job/settings.h"

namespace halftape::train {

/// What a job trains with, as its config builds it.
struct JobParts {
  JobParts(const config::Config& config, const JobSettings& settings, const Homes& homes);

  std::shared_ptr<LanguageModel> model;
  std::shared_ptr<optim::Optimizer> optimizer;
  std::unique_ptr<Trainer> trainer;
};

struct ModelLimits {
  std::int64_t vocab;
  std::int64_t max_length;
};

/// It builds no real model.
ModelLimits limits_of_model(const config::Config& config, const JobSettings& settings);
void check_row_length(const config::Config& config, const JobSettings& settings, std::int64_t max_length);

}  // namespace halftape::train
