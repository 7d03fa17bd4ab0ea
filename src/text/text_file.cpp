#include "text/text_file.h"

#include <halftape/memory.h>

#include <algorithm>
#include <utility>

#include "core/check.h"
#include "core/text.h"
#include "text/utf8.h"

namespace halftape::tokenizing {
namespace {

/// Reads a file as blocks of whole, valid characters, with LF line ends and no byte-order mark.
class TextBlocks {
 public:
  explicit TextBlocks(const io::Path& path) : file_(io::File::open(path)), size_(file_.size()) {
    const std::string start = file_.read(std::min<std::uint64_t>(size_, 4));
    refuse_wide_encodings(start, concat(path));
    if (start.starts_with("\xEF\xBB\xBF")) offset_ = 3;
  }

  bool at_end() const { return offset_ == size_; }
  /// Where the next block starts.
  std::uint64_t line() const { return line_; }

  std::string next(std::size_t most_bytes) {
    std::string block = file_.read(std::min<std::uint64_t>(most_bytes, size_ - offset_), offset_);
    const std::size_t valid = valid_length(block);
    const bool is_last = offset_ + block.size() == size_;
    const bool is_sound =
        valid == block.size() || (!is_last && is_unfinished_character(std::string_view(block).substr(valid)));
    // The LF of a CRLF may be in the next block, so the CR waits for that.
    const bool splits_line_end = !is_last && valid == block.size() && block.ends_with('\r');
    block.resize(splits_line_end ? valid - 1 : valid);
    offset_ += block.size();
    block = with_lf_line_ends(std::move(block));
    line_ += std::ranges::count(block, '\n');
    check(is_sound, file_.path(), " is not UTF-8 at line ", line_, "; save it as UTF-8");
    return block;
  }

 private:
  io::File file_;
  std::uint64_t size_;
  std::uint64_t offset_ = 0;
  std::uint64_t line_ = 1;
};

/// The last place from `lowest` on, or 0 if there is none.
std::size_t last_cut(const Pipeline& pipeline, std::string_view text, std::size_t lowest) {
  for (std::size_t at = text.size(); at > lowest; --at)
    if (pipeline.can_cut(text, at)) return at;
  return 0;
}

}  // namespace

void encode_text_file(const Pipeline& pipeline, const io::Path& path,
                      const std::function<void(std::span<const std::int64_t>)>& take,
                      std::size_t block_bytes) {
  TextBlocks blocks(path);
  // After a cut, `text` starts with the character before it, whose tokens were given already. That character
  // takes whatever the tokenizer does to the start of a text.
  std::string text;
  std::size_t tokens_given = 0;
  Tokens tokens;
  const auto give = [&](std::span<const std::int64_t> some) {
    if (!some.empty()) take(some);
  };
  const auto encoded = [&](std::string_view part) {
    tokens.clear();
    pipeline.encode(part, {}, tokens);
    return std::span(tokens);
  };

  give(pipeline.frame.before);
  while (!blocks.at_end()) {
    const std::size_t searched = text.size();
    text += blocks.next(block_bytes);
    if (const std::size_t cut = last_cut(pipeline, text, searched); cut > 0) {
      const std::string_view part = std::string_view(text).substr(0, cut);
      give(encoded(part).subspan(tokens_given));
      tokens_given = encoded(last_character(part)).size();
      text.erase(0, cut - last_character(part).size());
    }
    if (text.size() > max_uncut_bytes)
      fail(path, " has no place where this tokenizer can safely cut it in the ",
           format_bytes(max_uncut_bytes), " before line ", blocks.line(), "; split it into records");
  }
  give(encoded(text).subspan(tokens_given));
  give(pipeline.frame.after);
}

}  // namespace halftape::tokenizing
