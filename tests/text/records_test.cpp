#include <halftape/train/records.h>

#include <algorithm>
#include <set>

#include "core/check.h"
#include "support/record_format.h"
#include "support/tensors.h"
#include "text/permutation.h"

namespace halftape::train {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAreArray;

RecordDataset records_in(const std::string& contents, const char* name = "data.jsonl") {
  const ScratchFolder folder;
  return RecordDataset::from_file(folder.write(name, contents), record_test_format());
}

/// Each record's text, with what is learnt between `«` and `»`.
std::vector<std::string> marked_records(const std::string& contents, const char* name = "data.jsonl") {
  const RecordDataset records = records_in(contents, name);
  std::vector<std::string> texts(records.size());
  for (std::int64_t i = 0; i < records.size(); ++i) {
    const auto [tokens, labels] = records[i];
    bool was_learnt = false;
    for (std::size_t at = 0; at < tokens.size(); ++at) {
      const bool is_learnt = labels[at] == tokens[at];
      if (is_learnt != std::exchange(was_learnt, is_learnt)) texts[i] += is_learnt ? "«" : "»";
      texts[i] += record_test_format().tokenizer().decode({&tokens[at], 1});
    }
    if (was_learnt) texts[i] += "»";
  }
  return texts;
}

const std::string say_yes_record =
    R"({"messages":[{"role":"user","content":"say yes"},{"role":"assistant","content":"yes"}]})";
const std::string say_yes_marked = "<|im_start|>user:say yes<|im_end|><|im_start|>assistant:«yes<|im_end|>»";

TEST(Records, AreKnownByTheirNames) {
  EXPECT_TRUE(is_record_file("a/b.JSONL") && is_record_file("b.json"));
  EXPECT_FALSE(is_record_file("jsonl") || is_record_file("b.jsonl.txt"));
}

TEST(Records, ComeInFiveFormats) {
  EXPECT_THAT(
      marked_records(say_yes_record + R"(
{"conversations": [{"from": "human", "value": "say yes"}, {"from": "gpt", "value": "yes"}]}
{"instruction": "Add", "input": "1 2", "output": "3"}
{"instruction": "Count", "input": "", "output": "1"}
{"prompt": "Two:", "completion": " 2"}
{"text": "All of it"})"),
      ElementsAre(say_yes_marked, say_yes_marked,
                  "Below is an instruction that describes a task, paired with an input that provides further "
                  "context. Write a response that appropriately completes the request.\n\n"
                  "### Instruction:\nAdd\n\n### Input:\n1 2\n\n### Response:\n«3<|endoftext|>»",
                  "Below is an instruction that describes a task. Write a response that appropriately "
                  "completes the request.\n\n### Instruction:\nCount\n\n### Response:\n«1<|endoftext|>»",
                  "Two:« 2<|endoftext|>»", "«All of it<|endoftext|>»"));
}

TEST(Records, AnAnswerInThePromptIsNotLearnt) {
  EXPECT_THAT(
      marked_records(R"({"system": "S", "completion": [{"role": "assistant", "content": "d"}], "prompt": [
      {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}, {"role": "user", "content": "c"}]})"),
      ElementsAre(
          "<|im_start|>system:S<|im_end|><|im_start|>user:a<|im_end|><|im_start|>assistant:b<|im_end|>"
          "<|im_start|>user:c<|im_end|><|im_start|>assistant:«d<|im_end|>»"));
}

TEST(Records, ToolsAndTheirCallsKeepTheOrderOfTheirKeys) {
  const std::string messages = R"("messages": [{"role": "user", "content": "a", "tool_calls": null},
      {"role": "assistant", "content": null, "Tool_Calls": [{"z": 1.5, "B": null}]}]})";
  EXPECT_THAT(marked_records(R"({"tools": [{"y": 1, "x": 2}], )" + messages +
                             R"({"tools": "[{\"y\": 1, \"x\": 2}]", )" + messages),
              AllOf(SizeIs(2), Each(R"([{"y": 1, "x": 2}]<|im_start|>user:a<|im_end|>)"
                                    R"(<|im_start|>assistant:«[{"z": 1.5, "B": null}]<|im_end|>»)")));
}

TEST(Records, AreTheSameHoweverTheyWereSaved) {
  const std::string& record = say_yes_record;
  const std::string mark = "\xEF\xBB\xBF";
  const std::string loose = R"({
    "id": 7, "text": null, "prompt": "say yes",
    "Messages": [{"ROLE": " Human", "Content": [{"type": "text", "text": "say "}, {"type": "text", "text": "yes"}]},
                 {"content": "\u0079es", "role": "Assistant", "weight": 1}]
  })";
  for (const std::string& file :
       {concat(mark, record, "\r\n\r\n", mark, record, "\r\n \n"), concat('[', record, ",\n", record, "]\n"),
        concat(loose, '\n', loose), concat(record, std::string(65500, ' '), record)}) {
    for (const char* name : {"data.jsonl", "data.json"})
      EXPECT_THAT(marked_records(file, name), ElementsAre(say_yes_marked, say_yes_marked));
  }
}

TEST(Records, ABadOneIsNamedByItsLine) {
  const auto chat = [](const char* message) { return concat(R"({"messages": [)", message, "]}"); };
  const std::vector<std::pair<std::string, const char*>> cases{
      {R"({"text": "a")", "the record is not valid JSON by line 4: unexpected '{'"},
      {R"({"text": "a)", "the record is not valid JSON: invalid string"},
      {"{\"text\": \"caf\xE9\"}", "the record is not valid JSON: invalid string: ill-formed UTF-8"},
      {R"({"a": 1e999})", "the record is not valid JSON: a number is too large"},
      {R"({"a": )" + std::string(32, '['), "the record nests more than 32 deep"},
      {R"("text")", "expected a record"},
      {R"({"text": "a", "text": "b"})", "the key 'text' is given twice"},
      {R"({"text": "a", "Text": "b"})", "the key 'text' is given twice"},
      {R"({"text": 5})", "'text' should be a string, got number"},
      {R"({"prompt": "a", "response": "b"})", "a record needs one of 'messages', 'conversations'"},
      {R"({"text": "a", "instruction": "b", "output": "c"})",
       "the record has two formats, 'instruction' with"},
      {R"({"instruction": "a", "output": "b", "history": [["c", "d"]]})", "an Alpaca prompt has no place"},
      {R"({"prompt": "a", "completion": []})",
       "'prompt' and 'completion' should be two strings or two lists"},
      {R"({"system": "a", "messages": [{"role": "system", "content": "b"}]})",
       "'system' and the system message differ"},
      {chat(""), "'messages' has no messages"},
      {chat(R"({"role": "narrator", "content": "a"})"), "message 1 of 'messages': the role 'narrator'"},
      {chat(R"({"role": "user", "content": null})"), "message 1 of 'messages': it has no 'content'"},
      {chat(R"({"role": "user", "content": [{"type": "image"}]})"), "message 1 of 'messages': a part of"},
      {chat(R"({"role": "assistant", "content": "a", "weight": 0})"), "message 1 of 'messages': a 'weight'"}};
  for (const auto& [record, cause] : cases) {
    for (const char* end : {"\n", "\r\n", "\r"}) {
      const std::string file = concat(say_yes_record, end, end, record, end, say_yes_record);
      EXPECT_ERROR(records_in(file), concat("data.jsonl\", line 3: ", cause));
    }
  }
  EXPECT_THAT(error_of([&] { records_in("\n" + chat(R"({"role": "assistant", "content": "a"})")); }),
              AllOf(HasSubstr("line 2: "), HasSubstr("nobody asked")));
}

TEST(Records, ABadFileIsRefusedWithTheCause) {
  EXPECT_ERROR(records_in(" [ ]\n"), "has no records");
  EXPECT_ERROR(records_in(""), "has no records");
  EXPECT_ERROR(records_in('[' + say_yes_record + ",\n"), "the file is cut off");
  EXPECT_ERROR(records_in("\xFF\xFE{"), "save it as UTF-8");
  EXPECT_ERROR(records_in(std::string("{\0}\0", 4)), "save it as UTF-8");
  EXPECT_ERROR(records_in("\x1F\x8B\x08"), "unpack it first");
  EXPECT_ERROR(records_in(R"({"text": ")" + std::string(16 * MiB, 'a')),
               "line 1: the record is over the limit of 16");
}

/// Record i says its number and then i % 11 signs, each of which is a token.
std::string numbered_records(int count) {
  std::string file;
  for (int i = 0; i < count; ++i)
    file += concat(R"({"prompt": ")", i, R"(:", "completion": ")", std::string(i % 11, '~'), "\"}\n");
  return file;
}

std::vector<Tokens> tokens_of_records(const RecordDataset& records) {
  std::vector<Tokens> all(records.size());
  for (std::int64_t i = 0; i < records.size(); ++i) all[i] = records[i].tokens;
  return all;
}

TEST(Records, ComeBackFromTheSpoolAsTheyWereRead) {
  const ScratchFolder folder;
  const std::string path = folder.write(
      "a.jsonl",
      concat(numbered_records(20), R"({"text": ")", std::string(20000, '~'), "\"}", numbered_records(20)));
  const RecordDataset records = RecordDataset::from_file(path, record_test_format());
  std::int64_t index = 0;
  read_records(path, record_test_format(), [&](const Example& example) {
    EXPECT_EQ(records[index].tokens, example.tokens);
    EXPECT_EQ(records[index++].labels, example.labels);
  });
  EXPECT_EQ(index, 41);
  EXPECT_EQ(records.longest(), 20001);
  EXPECT_ERROR(records[41], "has 41 records, so none at 41");
  const ScopedVariable temporary("TMPDIR", (folder / "missing").c_str());
  EXPECT_ERROR(RecordDataset::from_file(path, record_test_format()), "missing");
}

TEST(Records, TheFingerprintFollowsTokensAndLabels) {
  const RecordDataset text = records_in(R"({"text": "~~"})");
  const RecordDataset completion = records_in(R"({"prompt": "~", "completion": "~"})");
  ASSERT_EQ(text[0].tokens, completion[0].tokens);
  EXPECT_NE(text.fingerprint(), completion.fingerprint());
  EXPECT_NE(text.fingerprint(), records_in(R"({"text": "~^"})").fingerprint());
  EXPECT_EQ(text.fingerprint(), records_in(R"([{"id": 1, "text": "~~"}])").fingerprint());
}

TEST(Records, SplitByTheSeedWithNoneLostOrShared) {
  const RecordDataset records = records_in(numbered_records(40));
  const auto [rest, held_out] = records.split(0.25, 1);
  EXPECT_EQ(held_out.size(), 10);
  std::vector<Tokens> both = tokens_of_records(rest);
  std::ranges::copy(tokens_of_records(held_out), std::back_inserter(both));
  EXPECT_THAT(both, UnorderedElementsAreArray(tokens_of_records(records)));
  EXPECT_EQ(records.split(0.25, 1).second.fingerprint(), held_out.fingerprint());
  EXPECT_NE(records.split(0.25, 2).second.fingerprint(), held_out.fingerprint());
  EXPECT_EQ(records.split(0.001, 1).second.size(), 1);
  EXPECT_EQ(records.split(0.999, 1).first.size(), 1);
  EXPECT_ERROR(records.split(1, 0), "expected a share above 0 and below 1");
  EXPECT_ERROR(records_in(say_yes_record).split(0.5, 0), "at least 2 records, and it has 1");
}

Tokens tokens_in_tensor(const Tensor& tensor) { return tensor.to_vector<std::int64_t>(); }

// The end token is 0 here, as padding is, and still counts.
TEST(Packing, ShiftsLabelsWithinEachRecordAndPadsWithNothingToLearn) {
  const PackedRows rows(records_in(R"({"prompt": "^^", "completion": "~"} {"text": "~^"})"), 7);
  const std::int64_t hat = *record_test_format().tokenizer().id_of("^");
  const std::int64_t wave = *record_test_format().tokenizer().id_of("~");
  const Batch batch = rows.batch(0, {.length = 7});
  EXPECT_THAT(tokens_in_tensor(batch.inputs), ElementsAre(hat, hat, wave, wave, hat, 0, 0));
  EXPECT_THAT(tokens_in_tensor(batch.targets), ElementsAre(-100, wave, 0, hat, 0, -100, -100));
  EXPECT_THAT(tokens_in_tensor(batch.positions), ElementsAre(0, 1, 2, 0, 1, 0, 0));
  EXPECT_EQ(batch.positions.dtype(), DType::i32);
  EXPECT_THAT(tokens_in_tensor(rows.rows_from(0, {.batch = 2, .length = 7}).targets),
              Contains(-100).Times(3 + 7));

  EXPECT_ERROR(rows.batch(0, {.length = 7, .vocab = wave}), "outside a vocabulary of");
  EXPECT_ERROR(rows.batch(0, {.length = 8}), "expected the rows' length of 7");
  EXPECT_ERROR(rows.batch(0, {.length = 7, .accumulate = 0}), "expected a positive accumulate");
  EXPECT_ERROR(rows.rows_from(1, {.length = 7}), "has 1 rows, so none at 1");
}

TEST(Packing, ReportsWhatWasCutOrHasNothingToLearn) {
  const std::string late_answer = R"({"prompt": "^^^^^", "completion": "~"})";
  const PackingReport report =
      PackedRows(
          records_in(late_answer + R"({"text": ""} {"text": "~~~~"} {"prompt": "^^^^", "completion": "~~"})"),
          4)
          .report();
  EXPECT_EQ(report.records, 4);
  EXPECT_EQ(report.nothing_to_learn, 2);
  EXPECT_EQ(report.cut, 1);
  EXPECT_EQ(report.tokens, 8);
  EXPECT_EQ(report.learnt_tokens, 4 + 1);
  EXPECT_ERROR(PackedRows(records_in(late_answer), 4),
               "no record has an answer that starts within a row of 4 tokens");
}

/// The inputs of each row in batches `first` onwards, from every rank.
std::vector<Tokens> rows_of_batches(const PackedRows& rows, std::int64_t first, std::int64_t count,
                                    BatchOptions options) {
  std::vector<Tokens> seen;
  for (std::int64_t index = first; index < first + count; ++index) {
    for (options.rank = 0; options.rank < options.ranks; ++options.rank) {
      const Tokens inputs = tokens_in_tensor(rows.batch(index, options).inputs);
      for (auto row = inputs.begin(); row != inputs.end(); row += options.length)
        seen.emplace_back(row, row + options.length);
    }
  }
  return seen;
}

TEST(Packing, IsTightAndShowsEveryRowOnceAnEpoch) {
  const RecordDataset records = records_in(numbered_records(102));
  const PackedRows rows(records, 32);
  EXPECT_LE(rows.size(), rows.report().tokens / 32 + 2);
  const BatchOptions options{.batch = 4, .length = 32};
  const std::int64_t steps = rows.steps_per_epoch(options);
  ASSERT_NE(rows.size() % 4, 0);
  ASSERT_EQ(steps, rows.size() / 4 + 1);
  const BatchOptions in_order{.batch = 4, .length = 32, .shuffle = false};
  const std::vector<Tokens> stored = rows_of_batches(rows, 0, steps, in_order);
  const std::vector<Tokens> first_epoch = rows_of_batches(rows, 0, steps, options);
  const std::vector<Tokens> second_epoch = rows_of_batches(rows, steps, steps, options);
  EXPECT_THAT(first_epoch, UnorderedElementsAreArray(stored));
  EXPECT_THAT(second_epoch, UnorderedElementsAreArray(stored));
  const std::vector<Tokens> reseeded = rows_of_batches(rows, 0, steps, {.batch = 4, .length = 32, .seed = 1});
  const std::vector<Tokens> repacked = rows_of_batches(PackedRows(records, 32, 1), 0, steps, in_order);
  EXPECT_EQ((std::set{stored, first_epoch, second_epoch, reseeded, repacked}).size(), 5);
  EXPECT_EQ(rows_of_batches(rows, steps, steps, in_order), stored);
  EXPECT_EQ(rows_of_batches(PackedRows(records, 32), steps, steps, options), second_epoch);
}

TEST(Packing, RanksAndAccumulationSeeTheRowsOfOneLargeBatch) {
  const PackedRows rows(records_in(numbered_records(95)), 32);
  const std::vector<Tokens> whole = rows_of_batches(rows, 1, 10, {.batch = 8, .length = 32});
  EXPECT_EQ(rows_of_batches(rows, 2, 20, {.batch = 4, .length = 32, .accumulate = 2}), whole);
  EXPECT_EQ(rows_of_batches(rows, 2, 20, {.batch = 2, .length = 32, .ranks = 2, .accumulate = 2}), whole);
}

// A stored run resumes on the same rows only as long as this holds.
TEST(Packing, TheOrderOfAnEpochIsFixed) {
  const Permutation order(10, 1, DrawFor::epoch, 2);
  Tokens rows(10);
  for (int place = 0; place < 10; ++place) rows[place] = order[place];
  EXPECT_THAT(rows, ElementsAre(3, 9, 6, 0, 2, 4, 8, 1, 5, 7));
}

TEST(TokenizedText, HasTheTokenizersTokensHoweverItWasSaved) {
  const Tokenizer& tokenizer = record_test_format().tokenizer();
  const ScratchFolder folder;
  const Tokens expected = tokenizer.encode("the first line\nand the second\n");
  const std::string saved = "\xEF\xBB\xBFthe first line\r\nand the second\r\n";
  for (const TokenDataset& data : {TokenDataset::from_text(saved, tokenizer),
                                   TokenDataset::from_text_file(folder.write("a.txt", saved), tokenizer)}) {
    EXPECT_FALSE(data.is_text());
    ASSERT_EQ(data.size(), std::ssize(expected));
    EXPECT_EQ(tokens_in_tensor(data.batch(0, {.length = data.size() - 1}).targets),
              Tokens(expected.begin() + 1, expected.end()));
  }
  EXPECT_ERROR(TokenDataset::from_text_file(folder.write("b.txt", "\x1F\x8B\x08"), tokenizer),
               "unpack it first");
}

}  // namespace
}  // namespace halftape::train
