#pragma once

#include "job/settings.h"
#include "text/corpus.h"

namespace halftape::train {

/// Of a run that is resumed, perhaps with another batch.
struct Progress {
  std::int64_t steps = 0;
  double epochs = 0;
};

/// What a job trains and validates on.
struct JobData {
  JobData(const JobSettings& settings, const std::string& default_text);

  /// Cuts the data into rows, and writes into `config` and `settings` what was left for the data to decide:
  /// a row's length, the steps of the epochs, and the steps between validations.
  void arrange(config::Config& config, JobSettings& settings, Progress so_far);

  double steps_per_epoch(const JobSettings& settings) const;
  std::string describe(const JobSettings& settings) const;

  /// Nothing where text is read as bytes.
  std::optional<TextFormat> format;
  Corpus training;
  std::optional<Corpus> validation;
};

/// For a plan, which reads the data only if that decides a row's length.
void choose_row_length(config::Config& config, JobSettings& settings);

/// A continuation of the data's opening, or the answer to its first question, with that.
std::string sample_text(LanguageModel& model, const JobData& data, const JobSettings& settings,
                        std::int64_t count);

}  // namespace halftape::train
