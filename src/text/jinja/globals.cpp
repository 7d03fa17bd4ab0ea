#include <clocale>

#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

namespace halftape::jinja {
namespace {

Value range_of(Call& call) {
  const std::int64_t start = call.positional.size() > 1 ? integer_for("range", call.take("start")) : 0;
  const std::int64_t stop = integer_for("range", call.take("stop"));
  const std::int64_t step = integer_for("range", call.take("step", std::int64_t{1}));
  check(step != 0, "range's step is zero");
  Values items;
  for (std::int64_t i = start; step > 0 ? i < stop : i > stop;) {
    Budget::allow_size(items.size() * sizeof(Value));
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::list_of(std::move(items), Sequence::range);
}

/// The arguments of Python's `dict`: a dict to copy, and then keys by name.
Entries entries_given(Call& call) {
  Entries entries;
  if (!call.positional.empty()) {
    const Value copied = call.take("mapping");
    if (copied.dict() == nullptr) fail(call.name, " needs a dict, got ", describe(copied));
    entries = copied.dict()->entries;
  }
  Budget::spend(2 + 2 * entries.size());
  for (const auto& [name, value] : std::exchange(call.named, {})) set_entry(entries, Text(name), value);
  return entries;
}

/// With English names, whatever the host's locale is.
Text formatted_time(const std::tm& time, std::string_view format) {
  static const auto classic = newlocale(LC_ALL_MASK, "C", nullptr);
  std::string text(1024, '\0');
  Budget::spend_on(text.size() + format.size());
  text.resize(strftime_l(text.data(), text.size(), std::string(format).c_str(), &time, classic));
  check((!text.empty() || format.empty()) && is_utf8(text), "strftime_now cannot use the format '", format,
        "'");
  return Text(text);
}

}  // namespace

bool Globals::has(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "strftime_now" ||
         name == "raise_exception";
}

Value Globals::call(Call call) {
  Value result;
  if (call.name == "range") {
    result = range_of(call);
  } else if (call.name == "dict") {
    result = Value::dict_of(entries_given(call));
  } else if (call.name == "namespace") {
    result = &namespaces_.emplace_back(Namespace{entries_given(call)});
  } else if (call.name == "strftime_now") {
    result = formatted_time(now_, text_for(call.name, call.take("format")).view());
  } else if (call.name == "raise_exception") {
    fail("the template refuses this chat: ", printed(call.take("message")).view());
  } else {
    fail("calling a stored method is not supported");
  }
  call.finish();
  return result;
}

}  // namespace halftape::jinja
