#include "text/token_spool.h"

#include <algorithm>
#include <utility>

#include "core/check.h"

namespace halftape::train {

void TokenSpool::append(std::span<const std::int64_t> values) {
  for (const std::int64_t value : values) {
    check(std::in_range<std::int32_t>(value), "the token ", value, " does not fit in 32 bits");
    unwritten_.push_back(static_cast<std::int32_t>(value));
  }
  constexpr std::size_t values_per_write = 1 << 14;
  if (unwritten_.size() < values_per_write) return;
  try {
    file_.write({reinterpret_cast<const char*>(unwritten_.data()), std::span(unwritten_).size_bytes()});
  } catch (const Error& error) {
    fail(error.what(), "; the tokens wait in a temporary file, and TMPDIR chooses its folder");
  }
  written_ += std::ssize(unwritten_);
  unwritten_.clear();
}

std::vector<std::int64_t> TokenSpool::read(std::int64_t first, std::int64_t count) const {
  std::vector<std::int32_t> values(std::clamp<std::int64_t>(written_ - first, 0, count));
  file_.read(values.data(), std::span(values).size_bytes(), first * sizeof(std::int32_t));
  for (std::int64_t i = first + std::ssize(values); i < first + count; ++i)
    values.push_back(unwritten_[i - written_]);
  return {values.begin(), values.end()};
}

}  // namespace halftape::train
