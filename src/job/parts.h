#pragma once

#include <memory>

#include "job/settings.h"

namespace halftape::train {

/// What a job trains with, as its config builds it.
struct JobParts {
  JobParts(const config::Config& config, const JobSettings& settings);

  std::shared_ptr<Gpt> model;
  std::shared_ptr<optim::Optimizer> optimizer;
  std::unique_ptr<Trainer> trainer;
};

}  // namespace halftape::train
