#include "text/record_file.h"

#include <halftape/memory.h>

#include <algorithm>
#include <iterator>
#include <vector>

#include "core/check.h"
#include "io/token_file.h"

namespace halftape::train {
namespace {

constexpr std::uint64_t record_block_bytes = 1 << 16;

/// The parser's own builder would allow any depth and repeated keys, and take quadratic time on many keys.
class RecordBuilder final : public nlohmann::json_sax<RecordJson> {
 public:
  explicit RecordBuilder(RecordJson& record) : next_(&record) {}

  /// Why the text is not JSON, once the parser has stopped.
  const std::string& flaw() const { return flaw_; }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t&) override { return false; }
  bool start_array(std::size_t) override { return open(RecordJson::array()); }
  bool start_object(std::size_t) override { return open(RecordJson::object()); }

  bool key(string_t& name) override {
    next_ = &members().emplace_back(std::move(name), nullptr).second;
    return true;
  }

  bool end_array() override {
    open_.pop_back();
    return true;
  }

  bool end_object() override {
    std::vector<std::string_view> keys;
    for (const auto& member : members()) keys.emplace_back(member.first);
    std::ranges::sort(keys);
    if (const auto twin = std::ranges::adjacent_find(keys); twin != keys.end())
      fail("the key '", *twin, "' is given twice");
    return end_array();
  }

  /// Of the parser's message, the start counts lines from the record's and the end may quote megabytes.
  bool parse_error(std::size_t, const std::string&, const RecordJson::exception& error) override {
    const std::string_view message = error.what();
    const std::size_t start = message.find(" - ");
    flaw_ = start == std::string_view::npos
                ? "a number is too large"
                : message.substr(start + 3, message.find("; last read") - start - 3);
    return false;
  }

 private:
  RecordJson::object_t& members() { return open_.back()->get_ref<RecordJson::object_t&>(); }

  bool add(RecordJson value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }

  bool open(RecordJson container) {
    check(open_.size() < max_record_depth, "the record nests more than ", max_record_depth, " deep");
    add(std::move(container));
    open_.push_back(next_);
    return true;
  }

  RecordJson* next_;
  std::vector<RecordJson*> open_;
  std::string flaw_;
};

}  // namespace

/// The rest of the file, as the iterator from which the parser takes just the bytes of one object.
class RecordFile::Bytes {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  explicit Bytes(RecordFile& file) : file_(&file) {}

  char operator*() const { return file_->peek(); }
  /// The parser compares only with the end.
  bool operator==(const Bytes&) const { return file_->at_end(); }

  Bytes& operator++() {
    if (file_->offset_ - file_->record_offset_ == max_record_bytes)
      fail("the record is over the limit of ", format_bytes(max_record_bytes));
    file_->advance();
    return *this;
  }

 private:
  RecordFile* file_;
};

RecordFile::RecordFile(const io::Path& path)
    : file_(io::File::open(path)),
      size_(file_.size()),
      block_(file_.read(std::min(size_, record_block_bytes))) {
  io::refuse_foreign_format(file_);
  const std::string start = block_.substr(0, 2);
  check(start != "\xFF\xFE" && start != "\xFE\xFF" && start.find('\0') == std::string::npos, path,
        " is UTF-16 or UTF-32; save it as UTF-8");
}

std::string RecordFile::place() const { return concat(file_.path(), ", line ", record_line_); }

void RecordFile::advance() {
  if (last_ == '\n' || (last_ == '\r' && peek() != '\n')) ++line_;
  last_ = peek();
  if (++offset_ < block_offset_ + block_.size()) return;
  block_offset_ = offset_;
  block_ = file_.read(std::min(size_ - offset_, record_block_bytes), offset_);
}

bool RecordFile::skip(std::string_view text) {
  for (; !text.empty() && !at_end() && peek() == text.front(); text.remove_prefix(1)) advance();
  return text.empty();
}

std::optional<RecordJson> RecordFile::next() {
  while (!at_end()) {
    const char byte = peek();
    if (byte == '{') return parse_object();
    advance();
    record_line_ = line_;
    if (byte == (in_list_ ? ']' : '[')) {
      in_list_ = !in_list_;
      continue;
    }
    // Files that were joined have byte-order marks between their records.
    const bool separates =
        byte == '\xEF' ? skip("\xBB\xBF") : std::string_view(" \t\r\n,").find(byte) != std::string_view::npos;
    if (!separates) fail(place(), ": expected a record, which is a JSON object and starts with '{'");
  }
  if (in_list_) fail(place(), ": the file is cut off, since its list of records does not end with ']'");
  return std::nullopt;
}

RecordJson RecordFile::parse_object() try {
  record_offset_ = offset_;
  record_line_ = last_ == '\n' || last_ == '\r' ? line_ + 1 : line_;
  RecordJson record;
  RecordBuilder builder(record);
  if (!RecordJson::sax_parse(Bytes(*this), Bytes(*this), &builder, RecordJson::input_format_t::json,
                             /*strict=*/false))
    fail("the record is not valid JSON", line_ > record_line_ ? concat(" by line ", line_) : "", ": ",
         builder.flaw());
  return record;
} catch (const Error& error) {
  fail(place(), ": ", error.what());
}

}  // namespace halftape::train
