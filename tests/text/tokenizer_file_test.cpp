#include <halftape/train/tokenizer.h>

#include "support/tensors.h"
#include "text/fixtures.h"

namespace halftape::train {
namespace {

/// The error for the smallest tokenizer, with more keys in it and in its model.
std::string tokenizer_error(const std::string& keys, const std::string& model_keys = R"("merges": [])") {
  return error_of([&] {
    Tokenizer::from_json("{" + keys + (keys.empty() ? "" : ",") +
                         R"("model": {"vocab": {"a": 0, "aa": 1}, )" + model_keys + "}}");
  });
}

std::string added_token_json(int id, const std::string& content) {
  return R"("added_tokens": [{"id": )" + std::to_string(id) + R"(, "content": ")" + content +
         R"(", "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true}])";
}

TEST(TokenizerFile, RefusesOtherModelsByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("type": "WordLevel")", R"(tokenizer.json: model.type is "WordLevel", which is not supported)"},
      {R"("max_input_chars_per_word": 100)", "WordPiece"},
      {R"("merges": [], "dropout": 0.1)", "model.dropout is 0.1"},
      {R"("merges": [], "end_of_word_suffix": "</w>")", "model.end_of_word_suffix"},
      {R"("merges": [], "continuing_subword_prefix": "##")", "model.continuing_subword_prefix"}};
  for (const auto& [keys, message] : cases) EXPECT_THAT(tokenizer_error("", keys), HasSubstr(message));
  EXPECT_ERROR(Tokenizer::from_json(R"({"model": {"vocab": [["a", -1.5]]}})"), "Unigram");
}

TEST(TokenizerFile, RefusesOtherStepsByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("version": "2.0")", R"(version is "2.0")"},
      {R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]})",
       R"(normalizer.normalizers[1].type is "Lowercase")"},
      {R"("normalizer": {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "})", "pattern.Regex"},
      {R"("normalizer": {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})",
       "only one character"},
      {R"("pre_tokenizer": {"type": "Whitespace"})", R"(pre_tokenizer.type is "Whitespace")"},
      {R"("pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "last"})",
       "only always, first, never"},
      {R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [
          {"type": "ByteLevel", "add_prefix_space": false}, {"type": "Digits"}]})",
       "a Digits step after ByteLevel"},
      {R"("post_processor": {"type": "BertProcessing"})", "BertProcessing"},
      {R"("decoder": {"type": "WordPiece"})", R"(decoder.type is "WordPiece")"},
      {R"("decoder": {"type": "Strip", "content": " ", "start": 1, "stop": 0})", "Strip after Fuse"}};
  for (const auto& [keys, message] : cases) EXPECT_THAT(tokenizer_error(keys), HasSubstr(message));
}

TEST(TokenizerFile, RefusesAPatternThatItCouldMisread) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"(\w+)", R"(uses '\w')"},           {R"(\p{Han})", R"(uses '\p{Han}')"},
      {"[a-z&&b]", "uses '&&' in a class"}, {"a{1,2}+", "uses '{1,2}+'"},
      {"a{9999}", "uses '{9999}'"},         {"(?m:.)", "uses '(?m:'"},
      {"a*", "can match an empty text"},    {"(a", "is not valid"}};
  for (const auto& refused : cases) EXPECT_ERROR(tokenizer_splitting_on(refused.first), refused.second);
}

TEST(TokenizerFile, NamesWhatIsInconsistent) {
  const std::vector<std::pair<std::string, std::string>> models{
      {R"("merges": ["a a", "a b"])", "model.merges[1] needs the token 'b'"},
      {R"("merges": [["aa", "a"]])", "model.merges[0] needs the token 'aaa'"},
      {R"("merges": ["a a", "a a a"])", "model.merges[1] should be two tokens"},
      {R"("merges": [["a"]])", "model.merges[0] should be two tokens"},
      {R"("merges": [["a", 1]])", "model.merges[0] should be two tokens"},
      {R"("merges": [], "merges": [])", "the key 'merges' is given twice"},
      {R"("type": "BPE")", "model.merges should be a list, but is missing"},
      {R"("merges": [], "byte_fallback": "yes")",
       R"(model.byte_fallback should be true or false, but is "yes")"},
      {R"("merges": [], "unk_token": "?")", "model.unk_token is '?'"},
      {R"("merges": [], "unk_token": "a", "byte_fallback": true)", "needs the token '<0x00>'"}};
  for (const auto& [keys, message] : models) EXPECT_THAT(tokenizer_error("", keys), HasSubstr(message));
  EXPECT_THAT(tokenizer_error(added_token_json(3, "<s>")), HasSubstr("gives '<s>' the id 3, but"));
  EXPECT_THAT(tokenizer_error(added_token_json(2, "a")), HasSubstr("make that 0"));
  EXPECT_THAT(tokenizer_error(added_token_json(2, "")), HasSubstr("added_tokens[0] has 0 bytes"));
  EXPECT_ERROR(patched_tokenizer(R"({"model": {"vocab": {"zz": 3}}})"), "'!' and 'zz' share the id 3");
  for (const std::string id : {"-1", "1.5", "1048576", "[1]"})
    EXPECT_ERROR(patched_tokenizer(R"({"model": {"vocab": {"zz": )" + id + "}}}"),
                 "the id of 'zz' should be");
}

TEST(TokenizerFile, NamesTheFileThatItCannotRead) {
  const ScratchFolder folder;
  const auto read = [&](const std::string& json) { Tokenizer::from_file(folder.write("odd.json", json)); };
  EXPECT_ERROR(read(R"({"model": {"vocab": {"a)"), "odd.json\": it is damaged or cut off");
  EXPECT_ERROR(read("[]"), "expected a JSON object");
  EXPECT_ERROR(read(std::string(40, '[')), "nests more than 32 deep");
  EXPECT_ERROR(read("\xFF\xFE{"), "odd.json\" is UTF-16");
  std::filesystem::resize_file(folder / "odd.json", 65 * MiB);
  EXPECT_ERROR(Tokenizer::from_file(folder / "odd.json"), "over the limit of 64");
}

TEST(TokenizerFile, IgnoresTruncationAndPadding) {
  const Tokenizer tokenizer =
      patched_tokenizer(R"({"truncation": {"max_length": 2, "strategy": "LongestFirst"},
      "padding": {"strategy": {"Fixed": 8}, "pad_id": 0}})");
  EXPECT_EQ(tokenizer.encode("!!!"), (Tokens{3, 3, 3}));
}

}  // namespace
}  // namespace halftape::train
