#pragma once

#include <halftape/error.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

// A target gives any bytes to a parser. It returns if they are refused with an `Error`, or accepted with a
// result that it can confirm, and says which. Any exception that leaves it is a find.

namespace halftape::fuzz {

bool try_config(std::string_view input);
bool try_jinja(std::string_view input);
bool try_models(std::string_view input);
bool try_plan(std::string_view input);
bool try_records(std::string_view input);
bool try_safetensors(std::string_view input);
bool try_sizes(std::string_view input);
bool try_tokenizer(std::string_view input);
bool try_tokens(std::string_view input);

/// What it throws is no `Error`, so that it cannot pass for a refusal.
inline void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error(std::string("it should hold that ") + property);
}

/// Nothing if `action` throws an `Error`.
template <class Action>
auto unless_refused(const Action& action) -> std::optional<decltype(action())> {
  try {
    return action();
  } catch (const Error&) {
    return std::nullopt;
  }
}

template <class Action>
bool is_accepted(const Action& action) {
  return unless_refused([&] { return action(), true; }).has_value();
}

/// What comes before and after the first `separator`. With none, all of it comes before.
inline std::pair<std::string_view, std::string_view> cut_at(std::string_view text,
                                                            std::string_view separator) {
  const std::size_t at = text.find(separator);
  if (at == std::string_view::npos) return {text, {}};
  return {text.substr(0, at), text.substr(at + separator.size())};
}

}  // namespace halftape::fuzz
