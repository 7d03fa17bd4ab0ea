#pragma once

#include <halftape/train/job.h>

#include <memory>

#include "cli/cards.h"
#include "cli/flags.h"

namespace halftape::cli {

struct JobFlags {
  /// Each flag that was given sets its key in `job.settings`.
  train::JobOptions job;
  bool json = false;
  std::optional<Card> card;

  /// What a dry run should take a GPU to be that is not here.
  std::optional<AbsentGpu> absent_gpu() const {
    return card ? std::optional(AbsentGpu{card->compute_capability}) : std::nullopt;
  }
};

/// Those that describe the model, the data and the step.
std::shared_ptr<JobFlags> add_job_flags(CLI::App& command);
/// Those of a single run: how it saves memory, and what it writes.
void add_run_flags(CLI::App& command, JobFlags& flags);

/// --card, which sets the device and the budget. It comes after the flag --budget.
void add_card_flag(CLI::App& command, JobFlags& flags);

}  // namespace halftape::cli
