#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace halftape::tokenizing {
struct Pipeline;
class Decoding;
}  // namespace halftape::tokenizing

#pragma GCC visibility push(default)
namespace halftape::train {

using Tokens = std::vector<std::int64_t>;

/// The bytes of a text from `begin` up to, but not including, `end`.
struct TextSpan {
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct EncodeOptions {
  /// Adds what the tokenizer's post-processor adds, such as a start token.
  bool add_special_tokens = true;
  /// Where a special token's string stays plain text. In order, and not overlapping.
  std::vector<TextSpan> plain = {};
};

struct Encoding {
  Tokens tokens;
  /// The bytes of the text that each token came from. Empty for the post-processor's tokens.
  std::vector<TextSpan> spans;
};

/// A Hugging Face `tokenizer.json`: byte-level BPE, or BPE with byte fallback. Copies share their tables,
/// and any number of threads may use one.
class Tokenizer {
 public:
  /// A step or setting that would change the tokens and is not supported is refused by name. Stored
  /// truncation and padding are ignored.
  static Tokenizer from_file(const std::filesystem::path& path);
  static Tokenizer from_json(std::string_view json, const std::string& name = "tokenizer.json");

  /// Text that is not UTF-8 is an error.
  Tokens encode(std::string_view text, const EncodeOptions& options = {}) const;
  Encoding encode_with_spans(std::string_view text, const EncodeOptions& options = {}) const;
  /// The tokens that `encode` gives for a file's text, a part at a time, in bounded memory. A byte-order mark
  /// is dropped and line ends become LF.
  void encode_file(const std::filesystem::path& path,
                   const std::function<void(std::span<const std::int64_t>)>& take) const;

  /// Bytes that are not UTF-8 become U+FFFD, and an unknown id gives nothing.
  std::string decode(std::span<const std::int64_t> tokens, bool skip_special_tokens = false) const;

  /// One more than the largest id.
  std::int64_t size() const;
  std::optional<std::int64_t> id_of(std::string_view token) const;
  bool is_special(std::int64_t id) const;

 private:
  friend class TextStream;
  Tokenizer() = default;

  std::shared_ptr<const tokenizing::Pipeline> pipeline_;
};

/// Decodes tokens as they are generated, holding back a character until all of its bytes have come. With byte
/// fallback it holds a run of byte tokens until that ends. Special tokens give no text.
class TextStream {
 public:
  /// `before` is what the tokens follow, on which a leading space may depend.
  explicit TextStream(Tokenizer tokenizer, std::span<const std::int64_t> before = {});
  TextStream(TextStream&&) noexcept;
  TextStream& operator=(TextStream&&) noexcept;
  ~TextStream();

  /// The text that this token completes.
  std::string push(std::int64_t token);
  /// What is still held back.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  std::unique_ptr<tokenizing::Decoding> decoding_;
};

}  // namespace halftape::train
#pragma GCC visibility pop
