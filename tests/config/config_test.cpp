#include <halftape/config/config.h>

#include "support/resources.h"
#include "support/tensors.h"

namespace halftape::config {
namespace {

template <class T>
T scalar(const std::string& text) {
  return Config::parse("a:\n  b: " + text).get<T>("a.b");
}

TEST(Configs, NumbersAreReadAsPeopleWriteThem) {
  EXPECT_EQ(scalar<double>("1e-4"), 0.0001);
  EXPECT_EQ(scalar<double>("3E+2"), 300);
  EXPECT_EQ(scalar<double>(".5"), 0.5);
  EXPECT_EQ(scalar<float>("-.INF"), -inf);
  EXPECT_EQ(scalar<std::string>("\"1e-4\""), "1e-4");
  for (const char* text : {"10000", "1e4", "+10_000", "010000", "10000.0"})
    EXPECT_EQ(scalar<int>(text), 10000);
  EXPECT_EQ(scalar<std::int64_t>("9007199254740993"), 9007199254740993);
  for (const char* text : {"2.5", "12abc", "1,000", "+-1", "_1", "true", "", "[1]", "1e30", "3000000000"})
    EXPECT_ERROR(scalar<int>(text), "a.b: expected a whole number");
  EXPECT_ERROR(scalar<unsigned>("-1"), "from 0");
  EXPECT_ERROR(scalar<double>("0,5"), "expected a number, got '0,5'");
  for (const char* text : {"true", "True", "YES", "on"}) EXPECT_TRUE(scalar<bool>(text));
  EXPECT_FALSE(scalar<bool>("False"));
  EXPECT_ERROR(scalar<bool>("maybe"), "true or false");
  EXPECT_EQ(scalar<std::optional<int>>("~"), std::nullopt);
  EXPECT_THAT(scalar<std::vector<double>>("[1, 2e0]"), ElementsAre(1, 2));
}

TEST(Configs, AFileSavedOnWindowsIsTheCleanFile) {
  const ScratchFolder folder;
  const std::string clean = Config::parse("name: caf\xC3\xA9\nnote: |\n  x\n  y\nlist:\n- 1\n").to_yaml();
  const Config saved = Config::load(folder.write(
      "a.yaml",
      "\xEF\xBB\xBF# \xC3\xA9\r\n\r\nname: caf\xC3\xA9  \r\nnote: |\r\n  x\r\n  y\r\nlist:\r\n- 1"));
  EXPECT_EQ(saved.to_yaml(), clean);
  EXPECT_EQ(saved.get<std::string>("name"), "caf\xC3\xA9");
  EXPECT_EQ(Config::load(folder.write("b.yaml", std::string("\xFF\xFE"
                                                            "a\0:\0 \0\xE9\0",
                                                            10)))
                .get<std::string>("a"),
            "\xC3\xA9");
  EXPECT_TRUE(Config::load(folder.write("c.yaml", "# nothing\n")).is_map());
  EXPECT_ERROR(Config::load(folder.write("d.yaml", "a: [1,\n")), "d.yaml\" is damaged or not valid");
  EXPECT_ERROR(Config::load(folder.write("e.yaml", "lr=1")), "expected keys and values");
  EXPECT_ERROR(Config::parse("a: 1\n---\nb: 2"), "one YAML document");
  EXPECT_EQ(Config::parse("# lone\ra: 2\r").get<int>("a"), 2);
  for (const char* unclosed : {"a: \"q\nb: 2\n", "a: 'q\r\nb: 2\r\n\r\n"})
    EXPECT_ERROR(Config::parse(unclosed), "not valid");
  EXPECT_ERROR(Config::parse("a: !include b.yaml"), "the tag !include is not supported");
}

TEST(Configs, InterpolationsFollowOmegaConf) {
  const Config config = Config::parse(R"(
base: &base {x: 1, y: 2, near: '${.x}'}
list: [10, {deep: '${..0}'}]
link: ${base}
through: ${link.y}
text: run_${base.x}_${ list[1].deep }
escaped: \${base.x} \\${base.x}
merged: {<<: *base, x: 5}
)");
  EXPECT_EQ(config.get<int>("through"), 2);
  EXPECT_EQ(config["link"].get<int>("near"), 1);
  EXPECT_EQ(config.get<int>("merged.near"), 5);
  EXPECT_EQ(config.get<std::string>("text"), "run_1_10");
  EXPECT_EQ(config.get<std::string>("escaped"), "${base.x} \\1");
  const Config again = Config::parse(config.resolved().to_yaml());
  EXPECT_EQ(again.get<std::string>("escaped"), "${base.x} \\1");
  EXPECT_THAT(again.to_yaml(), HasSubstr("link:\n  x: 1\n  y: 2\n  near: 1\n"));
}

TEST(Configs, TextSetInCodeStaysText) {
  for (const char* text :
       {"${a}", "\\${a}", "null", "~", "???x", "a: b # c", "", " x\n", "[1]", "*a", "C:\\runs\\"}) {
    Config config;
    config.set("a", text);
    EXPECT_EQ(config.get<std::string>("a"), text);
    EXPECT_EQ(Config::parse(config.to_yaml()).get<std::string>("a"), text);
  }
}

TEST(Configs, AFaultGivesItsWholePath) {
  const auto resolve = [](const char* yaml) { Config::parse(yaml, "f.yaml").resolved(); };
  EXPECT_ERROR(resolve("a:\n  - b: 1\n    b: 2"), "f.yaml: a.0.b: the key is given twice (line 3)");
  EXPECT_ERROR(resolve("a: {b: '${missing}'}"), "f.yaml: a.b: ${missing} names no key");
  EXPECT_ERROR(resolve("a: ${b}\nb: ${a}"), "a: interpolations lead from here back to here, by way of 'b'");
  EXPECT_ERROR(resolve("a: {b: '${a}'}"), "back to here");
  EXPECT_ERROR(resolve("a: ${a.b}"), "back to here");
  EXPECT_ERROR(resolve("a: &a [*a]"), "a.0: an alias contains itself");
  EXPECT_ERROR(resolve("a: {b: '?\?\?'}"), "a.b: a value is required");
  EXPECT_ERROR(resolve("a: ${b"), "no closing }");
  EXPECT_ERROR(resolve("a: ${oc.env:HOME}"), "not supported");
  EXPECT_ERROR(resolve("a: [1]\nb: x${a}"), "must name a scalar");
}

TEST(Configs, InputPastALimitIsRefused) {
  const auto doubling = [](std::string yaml, const std::function<std::string(const std::string&)>& twice) {
    for (int i = 1; i < 60; ++i)
      yaml +=
          "\nk" + std::to_string(i) + ": &k" + std::to_string(i) + ' ' + twice('k' + std::to_string(i - 1));
    Config::parse(yaml).resolved();
  };
  EXPECT_ERROR(doubling("k0: &k0 x", [](auto& k) { return "[*" + k + ", *" + k + ']'; }),
               "more than 100000 values");
  EXPECT_ERROR(doubling("k0: x", [](auto& k) { return "['${" + k + "}', '${" + k + "}']"; }),
               "more than 100000 values");
  EXPECT_ERROR(doubling("k0: ''", [](auto& k) { return "${" + k + "}${" + k + '}'; }),
               "more than 100000 values");
  EXPECT_ERROR(Config::parse(std::string(1000, '[') + std::string(1000, ']')), "more than 64 deep");
  EXPECT_ERROR(Config::parse("? " + std::string(2000, 'k') + "\n: 1"), "longer than 1024 bytes");
  EXPECT_ERROR(Config::parse("a: ${b" + std::string(2000, '.') + '}').resolved(), "longer than 1024 bytes");
  EXPECT_ERROR(Config::parse(std::string(MiB + 1, '#')), "limit of 1.0 MiB");
}

TEST(Configs, StructModeReachesEveryLevel) {
  Config config = Config::parse("a: {list: [{x: 1}]}\nopen: {}");
  EXPECT_TRUE(config["a.list.0.y"].is_null());
  config.set_struct(true);
  config.set_struct(false, "open");
  EXPECT_ERROR(config["a.list.0.y"], "a.list.0.y: unknown key; the known ones are x");
  EXPECT_ERROR(config.set("a.b", 1), "a.b: unknown key");
  EXPECT_ERROR(config.merge(Config::parse("open: {z: 1}\na: {lsit: 1}", "f.yaml")),
               "f.yaml: a.lsit: unknown key");
  EXPECT_FALSE(config.contains("open.z"));
  EXPECT_EQ(config.get("a.b", 4), 4);
  config.set("open.new.key", 1);
  config.apply_override("+a.added={x: 1}");
  EXPECT_ERROR(config.set("a.added.y", 1), "unknown key");
  config.set_struct(false);
  config.set("a.list.0.y", 2);
  EXPECT_EQ(config.get<int>("a.list[0].y") + config.get<int>("open.new.key"), 3);
}

TEST(Configs, OverridesFollowHydra) {
  const Config original = Config::parse("a: {x: 1, y: 2}\nb: ${a.x}\nlist: [1, 2, 3]");
  Config config = original;
  for (const char* change :
       {"a.x=5", "+a.z=[1,2]", "++c=k=v", "++c=${b}", "~a.y", "~list.0", "list[1]=null", "a={x: 6}"})
    config.apply_override(change);
  EXPECT_EQ(config.resolved().to_yaml(),
            "a:\n  x: 6\n  z:\n    - 1\n    - 2\nb: 6\nlist:\n  - 2\n  - ~\nc: 6\n");
  EXPECT_EQ(original.get<int>("b"), 1);
  EXPECT_ERROR(config.apply_override("a.w=1"), "to add it, write +a.w=1");
  EXPECT_ERROR(config.apply_override("+a.x=1"), "there already");
  EXPECT_ERROR(config.apply_override("a.x="), "for none, write null");
  EXPECT_ERROR(config.apply_override("a.x=run #2"), "in quotes");
  config.merge(Config::parse("a: {x: '?\?\?'}"));
  EXPECT_EQ(config.get<int>("a.x"), 6);
  EXPECT_ERROR(config.apply_override("+list.7=1"), "no such item");
  for (const char* bad : {"a.x", "=1", "~", "+~a=1"})
    EXPECT_ERROR(config.apply_override(bad), "expected key=value");
}

}  // namespace
}  // namespace halftape::config
