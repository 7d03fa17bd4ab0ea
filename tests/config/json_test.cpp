#include <halftape/config/config.h>

#include "support/tensors.h"

namespace halftape::config {
namespace {

TEST(JsonConfig, ReadsWhatOnlyAJsonParserDoes) {
  const std::string long_key(1000, 'k');
  const Config json = Config::parse("\xEF\xBB\xBF{\"face\": \"\\ud83d\\ude00\\/\",\r\n\"" + long_key +
                                    "\"\n:\n[-0, 1E+2, 12345678901234567890123, true, null, \"null\"]}");
  EXPECT_EQ(json.get<std::string>("face"), "\xF0\x9F\x98\x80/");
  EXPECT_EQ(json[long_key].to_yaml(), "- -0\n- 1E+2\n- 12345678901234567890123\n- true\n- ~\n- \"null\"\n");
  EXPECT_EQ(Config::parse(json.to_yaml()).get<std::string>("face"), "\xF0\x9F\x98\x80/");
}

TEST(JsonConfig, HasTheLimitsAndMessagesOfYaml) {
  EXPECT_ERROR(Config::parse("{\"a\": 1,\n\"b\": {\"c\": 2,\n\"c\": 3}}", "a.json"),
               "a.json: b.c: the key is given twice (line 3)");
  EXPECT_ERROR(Config::parse(std::string(100000, '[') + std::string(100000, ']')), "nests more than 64 deep");
  EXPECT_EQ(Config::parse(R"({"a": 2, "b": "${a}"})").get<int>("b"), 2);
}

}  // namespace
}  // namespace halftape::config
