#include <halftape/config/config.h>
#include <halftape/io/plan_file.h>
#include <halftape/io/safetensors.h>
#include <halftape/train/job.h>

#include "support/chain.h"
#include "support/resources.h"
#include "support/tensors.h"

// What the parsers got wrong, with the right value or message. The seeds only say that an input is refused.

namespace halftape::fuzz {
namespace {

using config::Config;
using namespace std::string_literals;

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST(FuzzFinds, ASizeHasNoSignAndALimit) {
  for (const char* text : {"-0", "-0.0 GB"}) EXPECT_ERROR(parse_bytes(text), "expected a size such as");
  EXPECT_EQ(parse_bytes("1048575 TiB"), (GiB - KiB) * GiB);
  for (const char* text : {"1048576 TiB", "1e308t"}) EXPECT_ERROR(parse_bytes(text), "limit of 2^60 bytes");
}

TEST(FuzzFinds, APathIsNotCutAtANul) {
  const ScratchFolder folder;
  io::save_safetensors(folder / "a", StateDict{{"x", ones({1})}});
  const std::string index = folder.write("index.json", R"({"weight_map": {"x": "a\u0000b"}})");
  EXPECT_ERROR(io::open_safetensors(index), "a path has a NUL character after \"" + folder / "a");
  EXPECT_ERROR(io::save_plan(folder / "a\0b"s, {}), "NUL character");
  EXPECT_EQ(io::load_safetensors(folder / "a").at("x").item<float>(), 1);
}

TEST(FuzzFinds, APlansNumbersDoNotWrapRound) {
  const ScratchFolder folder;
  const auto load_with = [&](const std::string& old, const std::string& text) {
    std::string plan = contents_of(source_dir() / "tests/fuzz/seeds/plan/plain");
    return io::load_plan(folder.write("plan.json", plan.replace(plan.find(old), old.size(), text)));
  };
  EXPECT_EQ(load_with("\"threads\":1", "\"threads\":2147483647").threads, 2147483647);
  EXPECT_ERROR(load_with("\"threads\":1", "\"threads\":4294967297"),
               "threads: expected at most 2147483647, got 4294967297");
  EXPECT_ERROR(load_with("reserved_bytes\":0", "reserved_bytes\":18446744073709551615"),
               "peak_reserved_bytes: expected at most 9223372036854775807");
  EXPECT_EQ(load_with("null", "18446744073709551615").budget_bytes, SIZE_MAX);
  EXPECT_ERROR(load_with("[]", "{}"), "runs: expected a list, got object");
}

TEST(FuzzFinds, APlanWhoseSlabIsRefusedChangesNothing) {
  const FreshPool pool(Device::cpu());
  nn::Sequential model{nn::Linear(2, 2), nn::ReLU()};
  const Plan plan{.blocks = {{.checkpoint = true}, {}},
                  .runs = {{0, 2}},
                  .threads = device_properties(Device::cpu()).processors,
                  .budget_bytes = 1};
  EXPECT_ERROR(apply_plan(model, plan), "more than the budget");
  EXPECT_FALSE(model[0].is_checkpointed());
  EXPECT_TRUE(model.checkpoint_runs().empty());
}

TEST(FuzzFinds, APartOfAConfigCanRemoveWhatHoldsIt) {
  Config part = Config::parse("a: {b: {c: {up: '${a}'}}}")["a.b.c"];
  part.apply_override("~up.b");
  EXPECT_TRUE(part.is_null());
}

TEST(FuzzFinds, ChangesKeepAConfigWithinItsLimits) {
  Config config;
  config.apply_override("+" + repeated("a.", 63) + "b=1");
  config.apply_override('+' + std::string(1023, 'k') + "={k: 1}");
  const std::string at_the_limits = config.to_yaml();
  EXPECT_EQ(Config::parse(at_the_limits).to_yaml(), at_the_limits);
  EXPECT_ERROR(config.apply_override(repeated("a.", 63) + "b=[1]"), "it nests more than 64 deep");
  EXPECT_ERROR(config.set("c", Config::parse(at_the_limits)), "it nests more than 64 deep");
  EXPECT_ERROR(config.apply_override('+' + std::string(1025, 'k') + "=1"),
               "a path is longer than 1024 bytes");
  EXPECT_ERROR(config.apply_override("+a.<<=1"), "a.<<: YAML keeps the key << for merging maps");
  EXPECT_EQ(config.to_yaml(), at_the_limits);
}

TEST(FuzzFinds, AnOverrideIsNotCutAtAComment) {
  Config config = Config::parse("colour: red");
  for (const char* change : {"colour=#fff", "colour=a\t#b"})
    EXPECT_ERROR(config.apply_override(change), "in quotes");
  config.apply_override("colour='#fff'");
  EXPECT_EQ(config.get<std::string>("colour"), "#fff");
}

TEST(FuzzFinds, RepeatedKeysAndTagsCountTowardsTheLimits) {
  const std::string key(1000, 'k');
  EXPECT_ERROR(Config::parse("a: &a {" + key + ": 1}\n" + key + ": *a"), "a path is longer than 1024 bytes");
  EXPECT_ERROR(Config::parse("a: {" + key + ": 1}\nb: [" + repeated("'${a}',", 100) + "]\nc: [" +
                             repeated("'${b}',", 100) + ']')
                   .resolved(),
               "more than 100000 values");
  const std::string long_tag = "%TAG ! tag:yaml.org" + key + key + "\n---\na: !x ";
  for (const char* value : {"1", "[]"})
    EXPECT_ERROR(Config::parse(long_tag + value), "a tag is longer than 1024 bytes");
}

TEST(FuzzFinds, ASectionThatChangesItsTargetHasALimit) {
  const ScratchFolder folder;
  std::string yaml = "optimizer:\n  _target_: halftape.optim.SGD\n";
  for (int i = 0; i < 1000; ++i) yaml += "  k" + std::to_string(i) + ": 1\n";
  EXPECT_ERROR(train::compose_job_config({.config_file = folder.write("a.yaml", yaml),
                                          .overrides = {"optimizer._target_=halftape.optim.AdamW"}}),
               "optimizer: expected at most 1000 keys, got 1001");
}

TEST(FuzzFinds, AnyKeyThatIsWrittenReadsBack) {
  for (const std::string& key : {"a\rb"s, "\ra"s, "--- a"s, std::string(300, '\x01')}) {
    Config config;
    config.set(key, 1);
    EXPECT_THAT(Config::parse(config.to_yaml()).keys(), ElementsAre(key));
  }
}

}  // namespace
}  // namespace halftape::fuzz
