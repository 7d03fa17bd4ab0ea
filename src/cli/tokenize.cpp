#include <halftape/ops.h>

#include <span>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/model_flags.h"
#include "text/corpus.h"

namespace halftape::cli {
namespace {

struct TokenizeFlags : ModelFlags {
  std::filesystem::path data;
};

/// A list at a time would hold all of a large text.
void print_stream_as_json(const train::TokenDataset& stream) {
  for (const char* start : {"{\"tokens\":[", "],\"labels\":["}) {
    fmt::print("{}", start);
    for (std::int64_t i = 0; i < stream.size(); ++i) fmt::print("{}{}", i > 0 ? "," : "", stream[i]);
  }
  fmt::print("]}}");
}

void print_rows_as_json(const train::Corpus& corpus) {
  fmt::print("{{\"rows\":[");
  if (corpus.stream() != nullptr) print_stream_as_json(*corpus.stream());
  for (std::int64_t i = 0; corpus.records() != nullptr && i < corpus.records()->size(); ++i) {
    const train::Example record = (*corpus.records())[i];
    fmt::print("{}{}", i > 0 ? "," : "", dump({{"tokens", record.tokens}, {"labels", record.labels}}));
  }
  fmt::print("]}}\n");
}

/// A line for each stretch that is learnt or only read. Returns how many tokens are learnt.
std::int64_t print_record(const train::Example& record, const train::Tokenizer& tokenizer) {
  const auto is_learnt = [&](std::size_t i) { return record.labels[i] != default_ignore_index; };
  std::size_t learnt = 0;
  for (std::size_t begin = 0, end = 0; begin < record.tokens.size(); begin = end) {
    while (end < record.tokens.size() && is_learnt(end) == is_learnt(begin)) ++end;
    learnt += is_learnt(begin) ? end - begin : 0;
    fmt::print("  {:<8}{}\n", is_learnt(begin) ? "learnt" : "read",
               printable(dump(tokenizer.decode(std::span(record.tokens).subspan(begin, end - begin)))));
  }
  return static_cast<std::int64_t>(learnt);
}

void print_records(const train::RecordDataset& records, const train::Tokenizer& tokenizer) {
  std::int64_t tokens = 0;
  std::int64_t learnt = 0;
  for (std::int64_t i = 0; i < records.size(); ++i) {
    const train::Example record = records[i];
    fmt::print("record {}: {} tokens\n", i + 1, record.tokens.size());
    tokens += std::ssize(record.tokens);
    learnt += print_record(record, tokenizer);
  }
  fmt::print("{} records of {} tokens, of which {} are learnt; the longest has {}\n", records.size(), tokens,
             learnt, records.longest());
}

void run_tokenize(const TokenizeFlags& flags) {
  const std::optional<train::TextFormat> format = flags.format();
  check(format.has_value(), flags.model, " has no tokenizer.json");
  const train::Corpus corpus = train::Corpus::open(flags.data, format);
  if (flags.json)
    print_rows_as_json(corpus);
  else if (corpus.records() != nullptr)
    print_records(*corpus.records(), format->tokenizer());
  else
    fmt::print("one text of {} tokens, all learnt; --json lists them\n", corpus.stream()->size());
}

}  // namespace

void add_tokenize_command(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("tokenize", "Show the tokens of some data, and which of them are learnt");
  const auto flags = std::make_shared<TokenizeFlags>();
  flags->add_to(command);
  add_path_flag(command, "--data", flags->data, "FILE", "Text or records, as for train")->required();
  command.callback([flags] { run_tokenize(*flags); });
}

}  // namespace halftape::cli
