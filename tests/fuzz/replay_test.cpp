#include "fuzz/targets.h"
#include "support/resources.h"
#include "support/tensors.h"

namespace halftape::fuzz {
namespace {

/// A seed's name starts with `bad` if it should be refused.
void replay(const char* name, bool (*target)(std::string_view)) {
  for (const auto& seed : std::filesystem::directory_iterator(source_dir() / "tests/fuzz/seeds" / name)) {
    SCOPED_TRACE(seed.path());
    EXPECT_EQ(target(contents_of(seed)), !seed.path().filename().string().starts_with("bad"));
  }
}

TEST(FuzzSeeds, Config) { replay("config", try_config); }
TEST(FuzzSeeds, Jinja) { replay("jinja", try_jinja); }
TEST(FuzzSeeds, Models) { replay("models", try_models); }
TEST(FuzzSeeds, Plan) { replay("plan", try_plan); }
TEST(FuzzSeeds, Records) { replay("records", try_records); }
TEST(FuzzSeeds, Safetensors) { replay("safetensors", try_safetensors); }
TEST(FuzzSeeds, Sizes) { replay("sizes", try_sizes); }
TEST(FuzzSeeds, Tokenizer) { replay("tokenizer", try_tokenizer); }
TEST(FuzzSeeds, Tokens) { replay("tokens", try_tokens); }

}  // namespace
}  // namespace halftape::fuzz
