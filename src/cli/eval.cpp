#include <halftape/factories.h>

#include <algorithm>
#include <cmath>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/model_flags.h"
#include "cli/progress_bar.h"
#include "core/log.h"
#include "core/shape.h"
#include "text/corpus.h"

namespace halftape::cli {
namespace {

struct EvalFlags : ModelFlags {
  std::filesystem::path data;
  std::int64_t batch = 1;
  std::optional<std::int64_t> seq;
};

struct LossTotal {
  void add(train::LanguageModel& model, const train::Batch& batch) {
    sum += model.loss(batch, Reduction::sum).item<double>();
    tokens += count_targets(batch.targets).item<std::int64_t>();
  }

  double mean() const { return sum / static_cast<double>(tokens); }

  double sum = 0;
  std::int64_t tokens = 0;
};

/// The tokens from `first` on, as one short row.
train::Batch last_row(const train::TokenDataset& stream, std::int64_t first, Device device) {
  train::Tokens tokens;
  for (std::int64_t i = first; i < stream.size(); ++i) tokens.push_back(stream[i]);
  const Tensor row = from_vector(tokens, {1, std::ssize(tokens)}, {.device = device});
  return {slice(row, 1, 0, -1), slice(row, 1, 1, row.size(1))};
}

LossTotal loss_over(train::LanguageModel& model, const train::Corpus& corpus, train::BatchOptions options,
                    std::int64_t batch) {
  const NoGrad guard;
  LossTotal total;
  const std::int64_t rows = corpus.rows();
  ProgressBar bar("", 0, ceil_div(rows, batch));
  for (std::int64_t first = 0; first < rows; first += batch) {
    options.batch = std::min(batch, rows - first);
    total.add(model, corpus.rows_from(first, options));
    bar.show(first / batch + 1, fmt::format("loss {:.4f}", total.mean()));
  }
  if (const train::TokenDataset* stream = corpus.stream();
      stream != nullptr && rows * options.length < stream->size() - 1)
    total.add(model, last_row(*stream, rows * options.length, options.device));
  return total;
}

void run_eval(const EvalFlags& flags) {
  train::Corpus corpus = train::Corpus::open(flags.data, flags.format());
  const std::shared_ptr<train::LanguageModel> model = flags.load();
  const train::TokenDataset* stream = corpus.stream();
  if (stream != nullptr && stream->is_text() && model->vocab() > 256)
    write_log(LogLevel::warning, flags.model + " has no tokenizer.json, so the text is read as bytes");
  check(flags.seq.value_or(0) <= model->max_length(), "--seq: the model has only ", model->max_length(),
        " positions");
  const std::int64_t most = flags.seq.value_or(std::min(train::longest_default_row, model->max_length()));
  const train::BatchOptions options{.length = corpus.suitable_length(most, 1),
                                    .device = model->head_weight().device(),
                                    .vocab = model->vocab()};
  corpus.arrange(options);

  const Autocast autocast(flags.autocast());
  const LossTotal total = loss_over(*model, corpus, options, flags.batch);
  const double perplexity = std::exp(total.mean());
  if (!flags.json)
    return fmt::print("loss        {:.4f}\nperplexity  {:.2f}\ntokens      {}\n", total.mean(), perplexity,
                      total.tokens);
  fmt::print("{}\n",
             dump({{"loss", total.mean()},
                   {"perplexity", perplexity},
                   {"tokens", total.tokens},
                   {"records", corpus.packed() != nullptr ? json_of(corpus.packed()->report()) : Json()}}));
}

}  // namespace

void add_eval_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("eval", "Measure a model's loss on some data");
  const auto flags = std::make_shared<EvalFlags>();
  flags->add_to(command);
  add_path_flag(command, "--data", flags->data, "FILE", "Text, records or tokens, as for train")->required();
  command.add_option("--batch", flags->batch, "Rows at once (default: 1)")
      ->type_name("N")
      ->transform(count_from(1));
  command
      .add_option("--seq", flags->seq, "The most tokens in a row (default: 2048, or the model's positions)")
      ->type_name("N")
      ->transform(count_from(1));
  flags->add_running_to(command);
  command.callback([flags] { run_eval(*flags); });
}

}  // namespace halftape::cli
