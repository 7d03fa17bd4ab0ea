#include "job/data.h"

#include <algorithm>
#include <cmath>

#include "config/refuse.h"
#include "job/parts.h"

namespace halftape::train {
namespace {

constexpr std::int64_t usual_val_every = 100;

std::optional<TextFormat> format_for(const JobSettings& settings) {
  if (!settings.tokenizes) return std::nullopt;
  const io::Path folder = settings.text_folder();
  if (has_tokenizer(folder)) return TextFormat::from_folder(folder, settings.date);
  check(!settings.packs, settings.data, " holds records, which need a tokenizer, but ", folder,
        " has no tokenizer.json");
  return std::nullopt;
}

Corpus training_corpus(const JobSettings& settings, const std::optional<TextFormat>& format,
                       const std::string& default_text) {
  if (!settings.data.empty()) return Corpus::open(settings.data, format);
  constexpr const char* name = "the built-in text";
  return Corpus(format ? TokenDataset::from_text(default_text, format->tokenizer(), name)
                       : TokenDataset::from_text(default_text, name));
}

/// With no data, the longest.
void settle_length(config::Config& config, JobSettings& settings, const ModelLimits& limits,
                   const JobData* data) {
  BatchOptions& batches = settings.batches;
  const std::int64_t most = std::min(longest_default_row, limits.max_length);
  batches.length =
      data != nullptr ? data->training.suitable_length(most, batches.batch * batches.ranks) : most;
  if (data != nullptr && data->validation) {
    const std::int64_t other = data->validation->suitable_length(most, 1);
    batches.length = data->validation->stream() != nullptr ? std::min(batches.length, other)
                                                           : std::max(batches.length, other);
  }
  config.set("seq", batches.length);
}

}  // namespace

JobData::JobData(const JobSettings& settings, const std::string& default_text)
    : format(format_for(settings)), training(training_corpus(settings, format, default_text)) {
  if (!settings.val_data.empty()) validation = Corpus::open(settings.val_data, format);
  if (settings.val_split > 0)
    std::tie(training, validation) = training.split(settings.val_split, settings.batches.seed);
}

void JobData::arrange(config::Config& config, JobSettings& settings, Progress so_far) {
  const ModelLimits limits = limits_of_model(config, settings);
  if (config["seq"].is_null()) settle_length(config, settings, limits, this);
  check_row_length(config, settings, limits.max_length);
  settings.batches.vocab = limits.vocab;
  training.arrange(settings.batches);
  if (validation) validation->arrange({.length = settings.batches.length, .vocab = limits.vocab});
  if (validation && validation->packed() != nullptr && config["val_batches"].is_null())
    settings.val_rows = validation->rows();

  if (settings.epochs) {
    constexpr double rounding = 1e-6;
    const double steps =
        std::max(static_cast<double>(so_far.steps) +
                     std::ceil((*settings.epochs - so_far.epochs) * steps_per_epoch(settings) - rounding),
                 1.0);
    if (steps > INT32_MAX) refuse_at(config["epochs"], "that is more than ", INT32_MAX, " steps");
    config.set("steps", settings.steps = static_cast<std::int64_t>(steps));
    config.set("epochs", std::nullopt);
  }
  if (config["val_every"].is_null()) {
    settings.val_every =
        std::min<std::int64_t>(usual_val_every, std::llround(std::ceil(steps_per_epoch(settings))));
    config.set("val_every", settings.val_every);
  }
}

double JobData::steps_per_epoch(const JobSettings& settings) const {
  BatchOptions step = settings.batches;
  step.accumulate = settings.accumulate;
  return training.steps_per_epoch(step);
}

std::string JobData::describe(const JobSettings& settings) const {
  if (const TokenDataset* stream = training.stream())
    return concat(stream->name(), ", ", stream->size(), stream->is_text() ? " bytes" : " tokens");
  const PackingReport& report = training.packed()->report();
  return concat(training.name(), ", ", report.records, " records in ", training.rows(), " rows of ",
                settings.batches.length, "; ", report.learnt_tokens, " of their ", report.tokens,
                " tokens are learnt");
}

void choose_row_length(config::Config& config, JobSettings& settings) {
  if (!config["seq"].is_null()) return;
  std::optional<JobData> data;
  if (!settings.data.empty() && (!settings.packs || has_tokenizer(settings.text_folder())))
    data.emplace(settings, "");
  settle_length(config, settings, limits_of_model(config, settings), data ? &*data : nullptr);
}

}  // namespace halftape::train
