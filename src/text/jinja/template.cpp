#include "text/jinja/template.h"

#include "text/jinja/budget.h"
#include "text/jinja/evaluator.h"

namespace halftape::jinja {

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  check(source.size() <= max_template_bytes, name_, " has more than ", max_template_bytes, " bytes");
  tokenizing::refuse_wide_encodings(source, name_);
  check(is_utf8(source), name_, " is not UTF-8");
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
  int line = 1;
  try {
    syntax_ = std::make_shared<const Syntax>(parse(tokens_of(source, line), line));
  } catch (const Error& error) {
    fail(name_, ", line ", line, ": ", error.what());
  }
}

Text Template::render(const Inputs& inputs) const {
  const Budget budget(inputs.bytes);
  int line = 1;
  try {
    return evaluate(*syntax_, inputs, line);
  } catch (const Error& error) {
    fail(name_, ", line ", line, ": ", error.what());
  }
}

}  // namespace halftape::jinja
