#include <nlohmann/json.hpp>

#include "support/resources.h"
#include "support/tensors.h"
#include "text/jinja/template.h"

namespace halftape::jinja {
namespace {

Text rendered(const std::string& source, const std::string& variables = "{}", std::size_t input_bytes = 0) {
  Inputs inputs{.variables = {}, .bytes = input_bytes};
  const Value given = from_json(variables, 1, "the variables");
  for (const auto& [name, value] : given.dict()->entries)
    inputs.variables.emplace_back(name.text()->view(), value);
  return Template(source, "test.jinja").render(inputs);
}

/// With what came from the variables in brackets.
std::string with_origins(const std::string& source, const std::string& variables) {
  const Text text = rendered(source, variables);
  std::string shown(text.view());
  std::size_t added = 0;
  for (const Run& run : text.runs()) {
    shown.insert(run.begin + added++, "[");
    shown.insert(run.end + added++, "]");
  }
  return shown;
}

std::string times(const std::string& part, int count) {
  std::string text;
  while (count-- > 0) text += part;
  return text;
}

void expect_errors(const std::vector<std::pair<std::string, std::string>>& cases) {
  for (const auto& entry : cases)
    EXPECT_ERROR(rendered(entry.first), entry.second) << entry.first.substr(0, 200);
}

TEST(Jinja, GivesWhatJinja2Gives) {
  const auto expected = nlohmann::json::parse(contents_of(fixtures / "chat/expected.json"));
  ASSERT_GT(expected["snippets"].size(), 30U);
  for (const auto& [source, text] : expected["snippets"].items())
    EXPECT_EQ(rendered(source, expected["variables"]).view(), text.get<std::string>()) << source;
}

TEST(Jinja, BytesKeepTheirOrigin) {
  const std::string variables = R"({"s": " a,é\n", "empty": "", "blank": " ", "d": {"k": ["v\"", 1]}})";
  EXPECT_EQ(with_origins("{{ ('<' + s + '>')[2:] }}", variables), "[a,é\n]>");
  EXPECT_EQ(with_origins("{{ (s | trim).split(',') | reverse | join('+') | upper }}", variables), "[É]+[A]");
  EXPECT_EQ(with_origins("{{ s.strip().replace(',', ';') }}", variables), "[a];[é]");
  EXPECT_EQ(with_origins("{{ d | tojson }} {{ d.k }}", variables), R"({"[k]": ["[v\"]", 1]} ['[v"]', 1])");
  EXPECT_EQ(with_origins("{% set t %}<{{ empty }}|{{ blank | trim }}>{% endset %}{{ t }}", variables),
            "<[]|[]>");
  EXPECT_EQ(with_origins("{{ ('<' + s)[:1] }}", variables), "<");
}

TEST(Jinja, AnErrorGivesTheLineAndTheConstruct) {
  expect_errors({
      {"a\r\n{% include 'b' %}", "test.jinja, line 2: the tag 'include' is not supported"},
      {"{{ 'a\nb' }}\n{{ 1 | round }}", "line 3: the filter 'round' is not supported"},
      {"{% macro m() %}\n{{ a.b }}{% endmacro %}\n{{ m() }}",
       "line 2: cannot look up 'b' in the undefined 'a'"},
      {"\n{% if 1 %}\n\na", "line 2: 'endif' is missing"},
      {"\n{{ 'a }}\n\n", "line 2: a string is never closed"},
      {"{{ 1\n\n", "line 1: '{{' is never closed"},
      {"{# a", "a comment is never closed"},
      {"{{ 1 is callable }}", "the test 'callable' is not supported"},
      {"{{ 'a'.zfill(2) }}", "the string method 'zfill' is not supported"},
      {"{{ [].append(2) }}", "the method 'append' is not supported on a list"},
      {"{{ 1 | tojson(width=2) }}", "'tojson' does not support the argument 'width'"},
      {"{{ '%s' % 1 }}", "'%' is not supported between a string and an integer"},
      {"{{ 'a' + none }}", "'+' is not supported between a string and none"},
      {"{{ lipsum() }}", "cannot call the undefined 'lipsum'"},
      {"{{ 1 + }}", "expected a value, got '}}'"},
      {"{{ 1 ? 2 }}", "unexpected '?'"},
      {"{% break %}", "the tag 'break' is out of place"},
      {"{% for a, b in [[1]] %}{% endfor %}", "cannot unpack 1 values into 2 names"},
      {"{% set g = [1] | select %}{{ g | list }}{{ g | list }}", "a generator is read twice"},
      {"{{ 1 // 0 }}", "division by zero"},
      {"{{ 2 ** 63 }}", "does not fit in 64 bits"},
      {"{{ '\\ud800' }}", "the escape 'd800' in a string is not a character"},
      {"{{ raise_exception('no ' ~ 1) }}", "the template refuses this chat: no 1"},
      {"\xFF", "test.jinja is not UTF-8"},
  });
  EXPECT_EQ(rendered("{% if 0 %}{{ 1 | round }}{% endif %}a").view(), "a");
}

TEST(Jinja, ARunawayTemplateIsStopped) {
  const auto repeatedly = [](const std::string& start, const std::string& next, int count) {
    return "{% set n = namespace(x=" + start + ") %}{% for i in range(" + std::to_string(count) +
           ") %}{% set n.x = " + next + " %}{% endfor %}";
  };
  expect_errors({
      {std::string((1 << 20) + 1, 'a'), "has more than 1048576 bytes"},
      {"{{ " + times("(", 1000) + "}}", "nests more than 64 deep"},
      {"{{ " + times("-", 1000) + "1 }}", "nests more than 64 deep"},
      {times("{% if 1 %}", 100), "nests more than 64 deep"},
      {"{{ 1" + times("+1", 500) + " }}", "nests more than 400 deep"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nests more than 400 deep"},
      {repeatedly("1", "[n.x]", 100), "a value nests more than 64 deep"},
      {repeatedly("'a'", "n.x + n.x", 100), "a value of more than 4194304 bytes"},
      {repeatedly("'a' * 999 * 999", "n.x ~ ''", 100), "more than 1000000 steps"},
      {repeatedly("'a' * 9999", "[n.x, n.x]", 50) + "{{ n.x == n.x }}", "more than 1000000 steps"},
      {"{{ 1 ** 9999999999 }}", "more than 1000000 steps"},
      {"{{ range(9999999999) }}", "a value of more than 4194304 bytes"},
      {"{% for i in range(9999) %}" + std::string(999, 'a') + "{% endfor %}", "more than 4194304 bytes"},
  });
}

TEST(Jinja, TheLimitsGrowWithTheInput) {
  const std::string source = "{{ '" + std::string(1000, 'a') + "' * 5000 }}";
  EXPECT_ERROR(rendered(source), "bytes");
  EXPECT_EQ(rendered(source, "{}", 100'000).size(), 5'000'000U);
}

}  // namespace
}  // namespace halftape::jinja
