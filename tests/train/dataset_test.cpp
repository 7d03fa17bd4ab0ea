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

}  // namespace
}  // namespace halftape::train
