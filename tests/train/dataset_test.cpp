#include <halftape/train/dataset.h>

#include <set>

#include "support/resources.h"
#include "support/tensors.h"

namespace halftape::train {
namespace {

std::string text_of(const Tensor& tokens) {
  const auto bytes = tokens.to_vector<std::uint8_t>();
  return {bytes.begin(), bytes.end()};
}

TEST(Dataset, UnshuffledBatchesRunInOrderAndWrap) {
  const TokenDataset data = TokenDataset::from_text("abcdefghijklmnop");
  const BatchOptions options{.batch = 2, .length = 3, .shuffle = false};
  EXPECT_EQ(text_of(data.batch(1, options).inputs), "ghijkl");
  EXPECT_EQ(text_of(data.batch(1, options).targets), "hijklm");
  EXPECT_EQ(text_of(data.batch(2, options).inputs), "abcdef");
}

TEST(Dataset, ShuffledRowsReachEveryStartAndFollowTheSeed) {
  const TokenDataset data = TokenDataset::from_text("abcde");
  std::set<std::string> rows;
  std::array<std::string, 3> orders;
  for (int index = 0; index < 40; ++index) {
    const Batch batch = data.batch(index, {.length = 2});
    rows.insert(text_of(batch.inputs) + text_of(batch.targets));
    for (std::uint64_t i = 0; i < 3; ++i) orders[i] += text_of(data.batch(index, {.seed = i / 2}).inputs);
  }
  EXPECT_THAT(rows, ElementsAre("abbc", "bccd", "cdde"));
  EXPECT_EQ(orders[0], orders[1]);
  EXPECT_NE(orders[0], orders[2]);
}

TEST(Dataset, AFileSavedOnWindowsGivesTheSameTokens) {
  const ScratchFolder folder;
  const TokenDataset data =
      TokenDataset::from_text_file(folder.write("a.txt", "\xEF\xBB\xBFt\xC3\xA9\r\nx\r."));
  ASSERT_EQ(data.size(), 7);
  EXPECT_EQ(text_of(data.batch(0, {.length = 6}).inputs), "t\xC3\xA9\nx\n");
  EXPECT_ERROR(TokenDataset::from_text_file(folder.write("b.txt", "\xFF\xFEt")), "save it as UTF-8");
  EXPECT_ERROR(TokenDataset::from_text_file(folder.path()), "is a folder");
}

TEST(Dataset, RefusesWhatCannotFillABatch) {
  const TokenDataset data = TokenDataset::from_text("abcdefg");
  data.check_fits({.batch = 2, .length = 3}, 'g' + 1);
  EXPECT_ERROR(data.check_fits({.batch = 1, .length = 7}, 256),
               "it has 7 tokens, and a batch of 1 x 7 needs 8");
  EXPECT_ERROR(data.check_fits({}, 'g'), "token 103 at offset 6");
}

TEST(Dataset, SplitsOffItsEnd) {
  const TokenDataset data = TokenDataset::from_text("abcdefghij");
  const auto [rest, end] = data.split(0.3);
  EXPECT_EQ(text_of(rest.batch(0, {.length = 6}).targets), "bcdefg");
  EXPECT_EQ(end.fingerprint(), TokenDataset::from_text("hij").fingerprint());
  EXPECT_TRUE(end.is_text());
  EXPECT_ERROR(data.split(0.3).first[7], "the training part of the text has 7 tokens");
  EXPECT_EQ(data.split(0.001).second.size(), 1);
  EXPECT_ERROR(data.split(0), "expected a share above 0 and below 1");
}

std::string llm_c_header(std::uint32_t magic, std::uint32_t version, std::uint32_t count) {
  std::vector<std::uint32_t> words{magic, version, count};
  words.resize(256);
  return bytes_of(words);
}

TEST(Dataset, TokenFilesOfLlmCAndNanoGpt) {
  const ScratchFolder folder;
  const std::string narrow = bytes_of<std::uint16_t>({50256, 1, 2, 3, 50256});
  const std::string wide = bytes_of<std::uint32_t>({50256, 1, 2, 3, 50256});
  const BatchOptions options{.batch = 2, .length = 2, .shuffle = false};
  for (const std::string& bytes :
       {narrow, llm_c_header(20240520, 1, 5) + narrow, llm_c_header(20240801, 7, 5) + wide}) {
    const TokenDataset data = TokenDataset::from_file(folder.write("tokens.BIN", bytes));
    data.check_fits(options, 50257);
    for (const int index : {0, 1}) {
      EXPECT_THAT(values_of(data.batch(index, options).inputs), ElementsAre(50256, 1, 2, 3));
      EXPECT_THAT(values_of(data.batch(index, options).targets), ElementsAre(1, 2, 3, 50256));
    }
    EXPECT_ERROR(data.check_fits(options, 50256), "tokens.BIN\" has the token 50256 at offset 0");
    EXPECT_ERROR(data.batch(0, {.length = 4, .vocab = 3}), "outside a vocabulary of 3");
    EXPECT_ERROR(data.check_fits({.length = 5}, 50257), "too short");
  }
  const auto open = [&](const std::string& bytes) {
    return TokenDataset::from_file(folder.write("a.bin", bytes));
  };
  EXPECT_EQ(open(llm_c_header(20240801, 7, 1) + bytes_of<std::uint32_t>({128000}))[0], 128000);
  EXPECT_EQ(open("").size(), 0);
  for (const int count : {4, 6})
    EXPECT_ERROR(open(llm_c_header(20240520, 1, count) + narrow), "a.bin\" is damaged");
  EXPECT_ERROR(open(llm_c_header(20240520, 2, 5) + narrow), "expected version 1");
  EXPECT_ERROR(open(llm_c_header(20240520, 1, 5).substr(0, 100)), "cut off inside its header");
  EXPECT_ERROR(open(narrow + "x"), "cut off");
}

/// As the format's specification lays it out.
std::string npy_file(const std::string& type, const std::string& shape, const std::string& elements,
                     const char* by_columns = "False", char version = 1) {
  std::string header =
      "{'descr': '" + type + "', 'fortran_order': " + by_columns + ", 'shape': " + shape + ", }";
  header.resize(version == 1 ? 117 : 115, ' ');
  const std::string length = bytes_of<std::uint32_t>({static_cast<std::uint32_t>(header.size() + 1)});
  return "\x93NUMPY" + std::string{version, '\0'} + length.substr(0, version == 1 ? 2 : 4) + header + '\n' +
         elements;
}

TEST(Dataset, NumPyFilesOfAnyIntegerTypeAreTokens) {
  const ScratchFolder folder;
  const std::string narrow = bytes_of<std::uint16_t>({200, 1, 2, 3});
  for (const std::string& bytes :
       {npy_file("<u2", "(4,)", narrow), npy_file("<u2", "(4,)", narrow, "True", 2),
        npy_file("|u1", "(2, 2)", "\xC8\1\2\3"),
        npy_file("<i4", "(4,)", bytes_of<std::int32_t>({200, 1, 2, 3})),
        npy_file("<i8", "(1, 4)", bytes_of<std::int64_t>({200, 1, 2, 3}))}) {
    for (const char* name : {"tokens.NPY", "tokens.bin", "tokens"}) {
      const TokenDataset data = TokenDataset::from_file(folder.write(name, bytes));
      EXPECT_FALSE(data.is_text());
      ASSERT_EQ(data.size(), 4);
      EXPECT_THAT((std::array{data[0], data[1], data[2], data[3]}), ElementsAre(200, 1, 2, 3));
    }
  }
  const auto open = [&](const std::string& bytes) {
    return TokenDataset::from_file(folder.write("a.npy", bytes));
  };
  EXPECT_ERROR(open(npy_file("<f2", "(4,)", narrow)), "expected integer tokens");
  EXPECT_ERROR(open(npy_file(">u2", "(4,)", narrow)), "big-endian");
  EXPECT_ERROR(open(npy_file("<u2", "(2, 2)", narrow, "True")), "column by column");
  EXPECT_ERROR(open(npy_file("<u2", "(5,)", narrow)), "cut off");
  EXPECT_ERROR(open(npy_file("<u2", "(4,)", narrow).substr(0, 40)), "cut off");
  EXPECT_ERROR(open(narrow), "has no NumPy header");
  EXPECT_ERROR(open(npy_file("<i2", "(2,)", bytes_of<std::int16_t>({1, -100}))).check_fits({}, 70000),
               "the token -100 at offset 1");
}

TEST(Dataset, AFileOfAnotherKindIsNamed) {
  const ScratchFolder folder;
  const auto open = [&](const char* name, const std::string& bytes) {
    TokenDataset::from_file(folder.write(name, bytes));
  };
  EXPECT_ERROR(open("a.txt.gz", "\x1F\x8B\x08."), "gzip");
  EXPECT_ERROR(open("a.bin", "\x28\xB5\x2F\xFD"), "zstd");
  EXPECT_ERROR(open("a.npz", "PK\3\4"), "zip archive");
  std::vector<std::uint32_t> ids;
  for (std::uint32_t i = 0; i < 100; ++i) ids.push_back(i * 1283);
  EXPECT_ERROR(open("a.bin", bytes_of(ids)), "seems to hold 32-bit tokens");
  EXPECT_ERROR(open("a.bin", bytes_of(std::vector<std::uint64_t>(ids.begin(), ids.end()))),
               "seems to hold 64-bit tokens");

  const CapturedLog log;
  open("a.bin", bytes_of(std::vector<std::uint16_t>(ids.begin(), ids.end())));
  EXPECT_TRUE(log.lines.empty());
  open("a.bin", bytes_of<std::uint32_t>({0, 1, 2, 3, 3, 2, 1, 0}));
  open("a.bin", std::string(200, 'a'));
  open("a.dat", bytes_of(ids));
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("32-bit tokens"), HasSubstr("seems to hold text"),
                                     HasSubstr("NUL bytes")));
}

TEST(Dataset, ATokenFileMayBeLargerThanMemory) {
  const ScratchFolder folder;
  const std::string path = folder.write("large.bin", "");
  std::filesystem::resize_file(path, 200 * GiB);  // A hole, which takes no disk.
  const TokenDataset data = TokenDataset::from_file(path);
  EXPECT_EQ(data.size(), 100 * GiB);
  EXPECT_THAT(values_of(data.batch(3, {.batch = 2, .length = 2}).inputs), ElementsAre(0, 0, 0, 0));
}

}  // namespace
}  // namespace halftape::train
