#include "io/crc32c.h"
#include "io/folder_update.h"
#include "support/resources.h"
#include "support/tensors.h"

namespace halftape::io {
namespace {

TEST(Files, ChecksumsAreThoseOfRfc3720) {
  EXPECT_EQ(crc32c(std::string(32, '\0')), 0x8A9136AAU);
  EXPECT_EQ(crc32c(std::string(32, '\xFF')), 0x62A8AB43U);
  EXPECT_EQ(crc32c("123456789"), 0xE3069283U);
  EXPECT_EQ(crc32c("456789", crc32c("123")), 0xE3069283U);
}

std::string both_files(const ScratchFolder& folder) {
  return contents_of(latest(folder.path(), "a")) + contents_of(latest(folder.path(), "b"));
}

TEST(Files, AFolderHoldsOneWholeUpdateWhereverItsWriterDied) {
  const ScratchFolder folder;
  for (const char* name : {"a", "b", "notes"}) folder.write(name, "1");
  folder.write(".saving/a", "2");
  folder.write(".saving/half-written", "2");
  EXPECT_EQ(both_files(folder), "11");
  {
    const FolderUpdate update(folder.path());
    for (const char* name : {"a", "b"}) replace_file(update.drafts() / name, "3");
    update.commit();
  }
  EXPECT_EQ(folder.read("a") + folder.read("b") + folder.read("notes") + folder.read("half-written"), "331");

  folder.write("a", "4");
  folder.write(".saved/b", "4");
  EXPECT_EQ(both_files(folder), "44");
  replace_file(FolderUpdate(folder.path()).drafts() / "a", "never committed");
  EXPECT_EQ(folder.read("a") + folder.read("b"), "44");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 3);
}

TEST(Files, ARemovalIsPartOfItsUpdate) {
  const ScratchFolder folder;
  for (const char* name : {"a", "b", "sub/c"}) folder.write(name, "1");
  FolderUpdate(folder.path()).remove("b");
  EXPECT_EQ(both_files(folder), "11");

  folder.write(".saved/.removed/b", "");
  folder.write(".saved/sub/d", "2");
  EXPECT_EQ(both_files(folder), "1");
  EXPECT_THAT(latest_files(folder.path(), 10), ElementsAre("a", "sub/c", "sub/d"));
  finish_update(folder.path());
  EXPECT_EQ(folder.read("a") + folder.read("b") + folder.read("sub/c") + folder.read("sub/d"), "112");
}

}  // namespace
}  // namespace halftape::io
