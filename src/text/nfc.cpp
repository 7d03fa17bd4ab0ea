#include "text/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "text/utf8.h"

namespace halftape::tokenizing {
namespace {

bool starts_cluster(std::string_view text) {
  if (static_cast<unsigned char>(text[0]) < 0x80) return true;
  const auto code_point = static_cast<utf8proc_int32_t>(first_code_point(text));
  const utf8proc_category_t category = utf8proc_category(code_point);
  const bool is_mark = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
                       category == UTF8PROC_CATEGORY_ME;
  const bool is_hangul_vowel = code_point >= 0x1161 && code_point <= 0x1175;
  const bool is_hangul_final = code_point >= 0x11A8 && code_point <= 0x11C2;
  return !is_mark && !is_hangul_vowel && !is_hangul_final;
}

int combining_class(utf8proc_int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

/// utf8proc decomposes and composes. The sort between is ours, because its own is quadratic in a run of
/// marks.
std::string composed(std::string_view cluster, std::vector<utf8proc_int32_t>& code_points) {
  constexpr auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  code_points.clear();
  for (; !cluster.empty(); cluster.remove_prefix(first_character(cluster).size())) {
    std::array<utf8proc_int32_t, 4> parts{};  // No canonical decomposition is longer.
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(first_code_point(cluster)),
                                               parts.data(), parts.size(), options, nullptr);
    for (utf8proc_ssize_t i = 0; i < count; ++i) code_points.push_back(parts.at(i));
  }
  for (auto run = code_points.begin(); run != code_points.end();) {
    const auto end = std::find_if(run + 1, code_points.end(), [](auto c) { return combining_class(c) == 0; });
    const auto by_class = [](auto a, auto b) { return combining_class(a) < combining_class(b); };
    if (!std::is_sorted(run, end, by_class)) std::stable_sort(run, end, by_class);
    run = end;
  }
  code_points.resize(utf8proc_normalize_utf32(code_points.data(), std::ssize(code_points), options));
  std::string result;
  for (const utf8proc_int32_t code_point : code_points) append_code_point(result, code_point);
  return result;
}

}  // namespace

void rewrite_as_nfc(std::string_view text, Rewrite& rewrite) {
  std::vector<utf8proc_int32_t> buffer;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    do {
      end += first_character(text.substr(end)).size();
    } while (end < text.size() && !starts_cluster(text.substr(end)));
    if (end - begin == 1) continue;
    const std::string_view cluster = text.substr(begin, end - begin);
    if (const std::string normal = composed(cluster, buffer); normal != cluster)
      rewrite.replace({begin, end}, normal);
  }
}

bool is_nfc_cluster(std::string_view character) {
  std::vector<utf8proc_int32_t> buffer;
  return starts_cluster(character) && composed(character, buffer) == character;
}

}  // namespace halftape::tokenizing
