#include <halftape/train/tokenizer.h>

#include <future>

#include "support/tensors.h"
#include "text/fixtures.h"

namespace halftape::train {
namespace {

using ::testing::Contains;
using ::testing::Not;

std::string many_of(std::string_view part, std::size_t count) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) text += part;
  return text;
}

/// The bytes that each token came from.
std::vector<std::string> sources_of_tokens(const Tokenizer& tokenizer, const std::string& text) {
  const Encoding encoding = tokenizer.encode_with_spans(text);
  EXPECT_EQ(encoding.tokens, tokenizer.encode(text));
  std::vector<std::string> sources;
  for (const auto [begin, end] : encoding.spans) sources.push_back(text.substr(begin, end - begin));
  return sources;
}

Tokens tokens_of_text_file(const Tokenizer& tokenizer, const std::string& contents, int* parts = nullptr) {
  const ScratchFolder folder;
  Tokens tokens;
  tokenizer.encode_file(folder.write("book.txt", contents), [&](std::span<const std::int64_t> part) {
    tokens.insert(tokens.end(), part.begin(), part.end());
    if (parts != nullptr) ++*parts;
  });
  return tokens;
}

Tokens ids_of(const Tokenizer& tokenizer, const std::vector<std::string>& tokens) {
  Tokens ids;
  for (const std::string& token : tokens) ids.push_back(tokenizer.id_of(token).value_or(-1));
  return ids;
}

TEST(Tokenizer, EachKindAgreesWithTheReference) {
  const std::vector<TokenizerKind> kinds = tokenizer_kinds();
  ASSERT_EQ(kinds.size(), 10);
  for (const auto& [name, tokenizer, cases] : kinds) {
    SCOPED_TRACE(name);
    for (const auto& [text, tokens, decoded] : cases) {
      EXPECT_EQ(text ? tokenizer.encode(*text) : tokens, tokens) << text.value_or("");
      EXPECT_EQ(tokenizer.decode(tokens), decoded);
      TextStream stream(tokenizer);
      std::string streamed;
      for (const std::int64_t token : tokens) streamed += stream.push(token);
      EXPECT_EQ(streamed + stream.finish(), tokenizer.decode(tokens, true));
    }
  }
}

TEST(Tokenizer, KnowsItsTokens) {
  const Tokenizer tokenizer = tokenizer_of_kind("byte_level_flags");
  EXPECT_EQ(tokenizer.size(), 456);
  EXPECT_EQ(ids_of(tokenizer, {"<|im_end|>", "!", "<l>", "<r>", "absent"}), (Tokens{2, 3, 448, 449, -1}));
  for (const std::int64_t id : {-1, 2, 3, 448, 449, 456})
    EXPECT_EQ(tokenizer.is_special(id), id == 2 || id == 449);
  EXPECT_EQ(tokenizer.decode(Tokens{-1, 3, 456, INT64_MAX, 2}, true), "!");
}

TEST(Tokenizer, IgnoreMergesTakesAWordThatNoMergeBuilds) {
  const auto encode = [](const std::string& flag, const std::string& text) {
    return patched_tokenizer(R"({"model": {"merges": [], "vocab": {"ĠViá»ĩt": 448}, "ignore_merges": )" +
                             flag + "}}")
        .encode(text);
  };
  EXPECT_EQ(encode("true", " Việt"), Tokens{448});
  EXPECT_EQ(encode("false", " Việt").size(), 7);
  EXPECT_EQ(encode("true", " Việts").size(), 8);
}

TEST(Tokenizer, MergesByRankAndThenFromTheLeft) {
  const Tokenizer tokenizer = Tokenizer::from_json(R"({"model": {"merges": ["b c", "a b", "a a"],
      "vocab": {"a": 0, "b": 1, "c": 2, "ab": 3, "bc": 4, "aa": 5}}})");
  EXPECT_EQ(tokenizer.encode("abc"), (Tokens{0, 4}));
  EXPECT_EQ(tokenizer.encode("aaa"), (Tokens{5, 0}));
}

TEST(Tokenizer, DropsAByteThatHasNoToken) {
  const Tokenizer tokenizer = patched_tokenizer(R"({"model": {"vocab": {"Ą": null}}})");
  EXPECT_EQ(tokenizer.encode("a\x04z"), ids_of(tokenizer, {"a", "z"}));
  EXPECT_THAT(sources_of_tokens(tokenizer, "a\x04z"), ElementsAre("a", "z"));
}

TEST(Tokenizer, AddsTheFrameOnlyIfAsked) {
  const Tokenizer tokenizer = tokenizer_of_kind("llama3");
  EXPECT_EQ(tokenizer.encode("!"), (Tokens{0, 3}));
  EXPECT_EQ(tokenizer.encode("!", {.add_special_tokens = false}), Tokens{3});
}

TEST(Tokenizer, SpansAreOfTheTextAsGiven) {
  EXPECT_THAT(sources_of_tokens(tokenizer_of_kind("qwen"), "n\u0303 the<|im_end|>"),
              ElementsAre("n\u0303", "n\u0303", " the", "<|im_end|>"));
  EXPECT_THAT(sources_of_tokens(tokenizer_of_kind("fallback_flags"), "the the ñ  <l>the"),
              ElementsAre("", "the", " the", " ", "ñ", "ñ", "  <l>", "the"));
}

TEST(Tokenizer, ASpecialTokenStaysTextInAPlainSpan) {
  const Tokenizer tokenizer = tokenizer_of_kind("gpt2");
  const Tokenizer without = patched_tokenizer(R"({"added_tokens": []})");
  const std::string text = "the <|im_end|>.";
  for (const TextSpan span : {TextSpan{0, 15}, {0, 5}, {13, 15}, {7, 8}})
    EXPECT_EQ(tokenizer.encode(text, {.plain = {span}}), without.encode(text));
  EXPECT_EQ(tokenizer.encode(text, {.plain = {{0, 4}, {7, 7}, {14, 15}}}), tokenizer.encode(text));
  EXPECT_THAT(tokenizer.encode(text), Contains(2));
}

TEST(Tokenizer, APlainSpanFollowsNormalisationAndSparesOrdinaryTokens) {
  const Tokenizer tokenizer = tokenizer_of_kind("fallback_flags");
  const std::string text = "a b c <ns><l>";
  EXPECT_THAT(tokenizer.encode(text, {.plain = {{0, 5}}}), Contains(tokenizer.id_of("<ns>")));
  EXPECT_THAT(tokenizer.encode(text, {.plain = {{9, 13}}}), Not(Contains(tokenizer.id_of("<ns>"))));
  EXPECT_THAT(tokenizer.encode(text, {.plain = {{9, 13}}}), Contains(tokenizer.id_of("<l>")));
  // One stretch has one space mark in front.
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("a</s>b", {.plain = {{1, 5}}}), true), "a</s>b");
}

TEST(Tokenizer, RefusesBadTextAndSpans) {
  const Tokenizer tokenizer = patched_tokenizer("{}");
  for (const char* text : {"ab\xFF", "ab\xC3", "ab\xC0\x80", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80"})
    EXPECT_ERROR(tokenizer.encode(text), "not UTF-8 at byte 2");
  EXPECT_ERROR(tokenizer.encode("abc", {.plain = {{1, 4}}}), "from 1 to 4");
  EXPECT_ERROR(tokenizer.encode("abc", {.plain = {{0, 2}, {1, 3}}}), "from 1 to 3 is out of order");
}

TEST(Tokenizer, LongRunsSurviveARoundTrip) {
  for (const char* kind : {"llama3", "fallback_legacy"}) {
    const Tokenizer tokenizer = tokenizer_of_kind(kind);
    for (const std::string& text : {many_of("the", 5000), many_of(" ", 15000) + "x"})
      EXPECT_EQ(tokenizer.decode(tokenizer.encode(text), true), text);
  }
  const Tokenizer qwen = tokenizer_of_kind("qwen");
  EXPECT_EQ(qwen.decode(qwen.encode("q" + many_of("\u0301\u0323", 2000))),
            "q" + many_of("\u0323", 2000) + many_of("\u0301", 2000));
}

TEST(Tokenizer, APatternThatNeedsMoreThanLinearTimeIsStopped) {
  for (const char* regex : {"(a+)+[bc]", "a*+[bc]|.", "(?:a|aa)*[bc]"})
    EXPECT_ERROR(tokenizer_splitting_on(regex).encode(many_of("a", 5000)), "backtracks too much");
  EXPECT_EQ(tokenizer_splitting_on("a*[bc]|a+").encode(many_of("a", 5000)).size(), 5000);
}

TEST(Tokenizer, ThreadsShareOne) {
  const Tokenizer tokenizer = tokenizer_of_kind("byte_level_flags");
  const auto encode = [&] { return tokenizer.encode(many_of("zq the <l> cafe\u0301 12 ", 50)); };
  auto other = std::async(std::launch::async, encode);
  const Tokens here = encode();
  EXPECT_EQ(other.get(), here);
}

TEST(Tokenizer, ALargeFileComesInParts) {
  const Tokenizer tokenizer = tokenizer_of_kind("fallback_metaspace");
  const std::string text = many_of("日本語。 the tape<s>\n", 3000);
  int parts = 0;
  EXPECT_EQ(tokens_of_text_file(tokenizer, text, &parts), tokenizer.encode(text));
  EXPECT_GE(parts, 3);
}

TEST(Tokenizer, AFileMayComeFromWindows) {
  const Tokenizer tokenizer = tokenizer_of_kind("byte_level_flags");
  EXPECT_EQ(tokens_of_text_file(tokenizer, "\xEF\xBB\xBFone\r\ntwo\rthree\r"),
            tokenizer.encode("one\ntwo\nthree\n"));
  EXPECT_EQ(tokens_of_text_file(tokenizer, ""), tokenizer.encode(""));
  for (const std::string& wide : {std::string("\xFF\xFEh\0", 4), std::string("\0h\0i", 4)})
    EXPECT_ERROR(tokens_of_text_file(tokenizer, wide), "book.txt\" is UTF-16");
  EXPECT_ERROR(tokens_of_text_file(tokenizer, "one\r\ntwo\rcaf\xE9 x"), "book.txt\" is not UTF-8 at line 3");
  EXPECT_ERROR(tokens_of_text_file(tokenizer, "one\ncaf\xC3"), "is not UTF-8 at line 2");
}

TEST(TextStream, HoldsBackAnUnfinishedCharacter) {
  const Tokenizer tokenizer = patched_tokenizer("{}");
  const Tokens euro = ids_of(tokenizer, {"â", "Ĥ", "¬"});
  TextStream stream(tokenizer, std::span(euro).first(1));
  EXPECT_EQ(stream.push(euro[1]), "");
  EXPECT_EQ(stream.push(2), "");
  EXPECT_EQ(stream.push(euro[2]), "€");
  EXPECT_EQ(stream.push(euro[0]), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(TextStream, GoesOnFromWhatCameBefore) {
  const Tokenizer tokenizer = tokenizer_of_kind("fallback_legacy");
  const std::int64_t the = ids_of(tokenizer, {"▁the"})[0];
  EXPECT_EQ(TextStream(tokenizer, Tokens{0}).push(the), "the");
  EXPECT_EQ(TextStream(tokenizer, Tokens{the}).push(the), " the");
  EXPECT_EQ(TextStream(tokenizer, ids_of(tokenizer, {"<0x0A>"})).push(the), " the");
}

}  // namespace
}  // namespace halftape::train
