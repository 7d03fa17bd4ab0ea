#include "text/read_pipeline.h"

#include <halftape/memory.h>

#include <algorithm>
#include <utility>

#include "core/check.h"
#include "text/setting.h"
#include "text/tokenizer_json.h"
#include "text/utf8.h"

namespace halftape::tokenizing {
namespace {

constexpr std::size_t max_steps = 16;
constexpr std::size_t max_added_token_bytes = 256;
constexpr std::size_t max_frame_tokens = 256;

/// The steps of a stage, with each `Sequence` opened. `list` is the key under which that holds its own.
std::vector<Setting> steps_of(const Setting& stage, const std::string& list) {
  if (!stage.is_set()) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<Setting> steps;
  for (const Setting& item : stage[list].items()) {
    item.expect_object();
    for (Setting& step : steps_of(item, list)) steps.push_back(std::move(step));
    check(steps.size() <= max_steps, stage.path(), " has more than ", max_steps, " steps");
  }
  return steps;
}

Replace read_replace(const Setting& step) {
  if (step["pattern"]["Regex"].is_set()) step["pattern"]["Regex"].refuse("a String");
  return {step["pattern"]["String"].character(), step["content"].character()};
}

Normalizer read_normalizer(const Setting& stage) {
  Normalizer normalizer;
  for (const Setting& step : steps_of(stage, "normalizers")) {
    const std::string& type = step["type"].string();
    if (type == "NFC") {
      normalizer.steps.emplace_back(Nfc());
    } else if (type == "Prepend") {
      normalizer.steps.emplace_back(Prepend{step["prepend"].character()});
    } else if (type == "Replace") {
      normalizer.steps.emplace_back(read_replace(step));
    } else {
      step["type"].refuse("NFC, Prepend, Replace");
    }
  }
  return normalizer;
}

Split read_split(const Setting& step) {
  using enum Split::Behavior;
  const auto behavior =
      step["behavior"].choice<Split::Behavior>({{"Isolated", isolated},
                                                {"Removed", removed},
                                                {"MergedWithPrevious", merged_with_previous},
                                                {"MergedWithNext", merged_with_next},
                                                {"Contiguous", contiguous}});
  const bool invert = step["invert"].flag();
  if (const Setting literal = step["pattern"]["String"]; literal.is_set())
    return {Pattern::literal(literal.string()), behavior, invert};
  return Split::on_regex(step["pattern"]["Regex"].string(), behavior, invert);
}

MarkSpaces read_metaspace(const Setting& step) {
  using enum MarkSpaces::Prefix;
  const Setting scheme = step["prepend_scheme"];
  const bool adds_prefix = step["add_prefix_space"].flag_or(true);  // The older way to say it.
  MarkSpaces::Prefix prefix = adds_prefix ? every_piece : never;
  if (scheme.is_set())
    prefix = scheme.choice<MarkSpaces::Prefix>(
        {{"always", every_piece}, {"first", first_piece}, {"never", never}});
  check(adds_prefix || prefix == never, scheme.path(), " contradicts add_prefix_space");
  return {step["replacement"].character(), prefix};
}

/// Sets `byte_level` if the last step turns words into bytes, which the model then does for it.
PreTokenizer read_pre_tokenizer(const Setting& stage, bool& byte_level) {
  PreTokenizer result;
  for (const Setting& step : steps_of(stage, "pretokenizers")) {
    const std::string& type = step["type"].string();
    check(!byte_level, step.path(), " is a ", type, " step after ByteLevel, which is not supported");
    if (type == "ByteLevel") {
      byte_level = true;
      if (step["add_prefix_space"].flag())
        result.steps.emplace_back(MarkSpaces{" ", MarkSpaces::Prefix::every_piece});
      if (step["use_regex"].flag_or(true)) result.steps.emplace_back(Split::like_gpt2());
    } else if (type == "Digits") {
      result.steps.emplace_back(Split::digits(step["individual_digits"].flag()));
    } else if (type == "Metaspace") {
      result.steps.emplace_back(read_metaspace(step));
      if (step["split"].flag_or(true))
        result.steps.emplace_back(Split::before(step["replacement"].character()));
    } else if (type == "Split") {
      result.steps.emplace_back(read_split(step));
    } else {
      step["type"].refuse("ByteLevel, Digits, Metaspace, Split");
    }
  }
  return result;
}

BpeOptions read_model_options(const Setting& model) {
  // Older files name no type, and are known by their keys.
  if (model["type"].is_set() && model["type"].string() != "BPE") model["type"].refuse("BPE");
  check(!model["max_input_chars_per_word"].is_set(), "model is WordPiece, which is not supported (only BPE)");
  model["vocab"].expect_object();
  model["merges"].expect_list();
  if (model["dropout"].is_set() && !model["dropout"].is_zero()) model["dropout"].refuse("null or 0");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"})
    if (model[affix].is_set() && !model[affix].string().empty()) model[affix].refuse("null or empty");
  const Setting unknown = model["unk_token"];
  return {.byte_fallback = model["byte_fallback"].flag_or(false),
          .ignore_merges = model["ignore_merges"].flag_or(false),
          .unknown_token = unknown.is_set() ? std::optional(unknown.string()) : std::nullopt,
          .fuse_unknown = model["fuse_unk"].flag_or(false)};
}

/// The reference ignores the id in the file, and numbers a new token after all before it. A file that says
/// otherwise could mean either.
void check_added_id(const Setting& item, const AddedToken& token, const Pipeline& pipeline) {
  const Vocabulary& vocabulary = pipeline.model.vocabulary();
  std::size_t expected = vocabulary.find(token.text);
  if (expected == no_token) expected = std::max(vocabulary.count(), pipeline.added.id_limit());
  check(token.id == expected, item.path(), " gives '", token.text, "' the id ", token.id,
        ", but the vocabulary and the added tokens before it make that ", expected);
  const std::string_view holder = vocabulary.token(token.id).value_or(token.text);
  check(holder == token.text, "the tokens '", holder, "' and '", token.text, "' share the id ", token.id);
}

void read_added_tokens(const Setting& list, Pipeline& pipeline) {
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (const Setting& item : list.is_set() ? list.items() : std::vector<Setting>()) {
    AddedToken token{.text = item["content"].string(),
                     .id = item["id"].number_below(max_tokens),
                     .special = item["special"].flag(),
                     .single_word = item["single_word"].flag(),
                     .strip_left = item["lstrip"].flag(),
                     .strip_right = item["rstrip"].flag()};
    check(!token.text.empty() && token.text.size() <= max_added_token_bytes, item.path(), " has ",
          token.text.size(), " bytes, but should have from 1 to ", max_added_token_bytes);
    check_added_id(item, token, pipeline);
    pipeline.added.add(token.text, token.id);
    const bool is_normalized = item["normalized"].flag();
    if (is_normalized) token.text = pipeline.normalizer.apply(token.text);
    pipeline.added_by_id.emplace(token.id, token);
    (is_normalized ? normalized : raw).push_back(std::move(token));
  }
  pipeline.raw_tokens = AddedTokens(std::move(raw));
  pipeline.normalized_tokens = AddedTokens(std::move(normalized));
}

Frame read_template(const Setting& step, std::int64_t id_limit) {
  Frame frame;
  int texts = 0;
  for (const Setting& item : step["single"].items()) {
    if (const Setting text = item["Sequence"]; text.is_set()) {
      if (text["id"].string() != "A") text["id"].refuse("A");
      ++texts;
      continue;
    }
    Tokens& side = texts == 0 ? frame.before : frame.after;
    for (const Setting& id : step["special_tokens"][item["SpecialToken"]["id"].string()]["ids"].items())
      side.push_back(id.number_below(id_limit));
    check(side.size() <= max_frame_tokens, step.path(), " adds more than ", max_frame_tokens, " tokens");
  }
  check(texts == 1, step["single"].path(), " should hold the text once, not ", texts, " times");
  return frame;
}

Frame read_post_processor(const Setting& stage, std::int64_t id_limit) {
  std::optional<Frame> frame;
  for (const Setting& step : steps_of(stage, "processors")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") continue;  // It changes only the reference's offsets.
    if (type != "TemplateProcessing") step["type"].refuse("ByteLevel, TemplateProcessing");
    check(!frame, step.path(), " is a second TemplateProcessing, which is not supported");
    frame = read_template(step, id_limit);
  }
  return frame.value_or(Frame());
}

Decoder read_decoder(const Setting& stage) {
  Decoder decoder;
  decoder.spaces_between_tokens = !stage.is_set();
  const std::vector<Setting> steps = steps_of(stage, "decoders");
  auto step = steps.begin();
  const auto take = [&](std::string_view type) {
    return step != steps.end() && (*step)["type"].string() == type ? &*step++ : nullptr;
  };
  if (const Setting* replace = take("Replace")) {
    decoder.replace = read_replace(*replace);
  } else if (const Setting* metaspace = take("Metaspace")) {
    const MarkSpaces marks = read_metaspace(*metaspace);
    decoder.replace = {marks.mark, " "};
    decoder.removes_from_first = marks.prefix != MarkSpaces::Prefix::never;
  }
  if (take("ByteLevel") != nullptr) {
    decoder.bytes = Decoder::Bytes::alphabet;
  } else if (take("ByteFallback") != nullptr) {
    decoder.bytes = Decoder::Bytes::fallback;
  }
  if (const Setting* strip = take("Fuse") != nullptr ? take("Strip") : nullptr) {
    if (!(*strip)["stop"].is_zero()) (*strip)["stop"].refuse("0");
    decoder.strip = (*strip)["content"].character();
    decoder.strip_count = (*strip)["start"].number_below(UINT32_MAX);
  }
  if (step != steps.end())
    (*step)["type"].refuse(
        "these, in order: Replace or Metaspace, ByteLevel or ByteFallback, Fuse, Strip after Fuse");
  return decoder;
}

Pipeline pipeline_of(TokenizerJson file) {
  const Setting root(file.settings);
  if (root["version"].is_set() && root["version"].string() != "1.0") root["version"].refuse("1.0");
  BpeOptions options = read_model_options(root["model"]);
  Normalizer normalizer = read_normalizer(root["normalizer"]);
  PreTokenizer pre_tokenizer = read_pre_tokenizer(root["pre_tokenizer"], options.byte_level);
  Pipeline pipeline{.normalizer = std::move(normalizer),
                    .pre_tokenizer = std::move(pre_tokenizer),
                    .model = Bpe(std::move(file.vocabulary), file.merges, std::move(options))};
  read_added_tokens(root["added_tokens"], pipeline);
  pipeline.frame = read_post_processor(root["post_processor"], pipeline.size());
  pipeline.decoder = read_decoder(root["decoder"]);
  return pipeline;
}

}  // namespace

Pipeline read_pipeline(std::string_view json, std::string_view name) {
  check(json.size() <= max_tokenizer_bytes, name, " is over the limit of ",
        format_bytes(max_tokenizer_bytes));
  refuse_wide_encodings(json, name);
  try {
    return pipeline_of(parse_tokenizer_json(json));
  } catch (const Error& error) {
    fail(name, ": ", error.what());
  }
}

}  // namespace halftape::tokenizing
