#include "fuzz/targets.h"
#include "text/jinja/template.h"

// The input is a chat template.

namespace halftape::fuzz {
namespace {

jinja::Inputs template_inputs(std::optional<jinja::Origin> origin) {
  const jinja::Value messages = jinja::from_json(R"([
      {"role": "user", "content": " Héllo,\n😀 "}, {"role": "assistant", "content": "<think>a</think> b"},
      {"role": "user", "content": ""},
      {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"x": [1.5, null]}}}]}])",
                                                 origin, "the messages");
  return {{{"messages", messages}, {"tools", jinja::None{}}, {"add_generation_prompt", true}}};
}

}  // namespace

bool try_jinja(std::string_view input) {
  static const jinja::Inputs marked = template_inputs(1);
  static const jinja::Inputs unmarked = template_inputs(std::nullopt);
  const auto parsed = unless_refused([&] { return jinja::Template(input, "input"); });
  if (!parsed) return false;
  const auto text = unless_refused([&] { return parsed->render(marked); });
  if (!text) return false;

  const jinja::Text plain = parsed->render(unmarked);
  require(plain.view() == text->view() && plain.runs().empty(), "origins change no output");
  require(jinja::is_utf8(text->view()), "the output is UTF-8");
  std::size_t reached = 0;
  for (const jinja::Run& run : text->runs()) {
    require(reached <= run.begin && run.begin <= run.end && run.end <= text->size(), "runs are in order");
    require(jinja::is_utf8(text->view().substr(run.begin, run.end - run.begin)), "a run cuts no character");
    reached = run.end;
  }
  return true;
}

}  // namespace halftape::fuzz
