#include "text/tokenizer_json.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/check.h"

namespace halftape::tokenizing {
namespace {

using io::Json;

class TokenizerEvents final : public nlohmann::json_sax<Json> {
 public:
  explicit TokenizerEvents(TokenizerJson& file) : file_(file) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override { return open(Json::object()); }
  bool end_object() override { return close(); }

  bool number_unsigned(number_unsigned_t value) override {
    if (place_ != Place::vocab || value >= max_tokens) return add(value);
    file_.vocabulary.add(key_, value);
    return true;
  }

  bool string(string_t& value) override {
    if (place_ == Place::merge_pair) {
      file_.merges.add_half(value);
    } else if (place_ == Place::merges) {
      add_spaced_merge(value);
    } else {
      add(value);
    }
    return true;
  }

  bool key(string_t& name) override {
    key_ = name;
    return true;
  }

  bool start_array(std::size_t) override {
    if (place_ != Place::merges) return open(Json::array());
    place_ = Place::merge_pair;
    return true;
  }

  bool end_array() override {
    if (place_ != Place::merge_pair) return close();
    place_ = Place::merges;
    finish_merge();
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) override {
    fail("it is damaged or cut off: its JSON is not valid at byte ", position);
  }

 private:
  enum class Place : std::uint8_t { settings, vocab, merges, merge_pair };

  static constexpr std::size_t max_depth = 32;
  static constexpr std::size_t max_settings = 1 << 19;
  static constexpr std::size_t max_merges = 1 << 21;

  Json& insert(Json value) {
    if (place_ == Place::vocab)
      fail("model.vocab: the id of '", key_, "' should be a whole number below ", max_tokens);
    if (place_ != Place::settings) refuse_merge();
    check(++settings_ <= max_settings, "it has more than ", max_settings, " values outside its vocabulary");
    if (open_.empty()) return file_.settings = std::move(value);
    Json& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    check(!parent.contains(key_), "the key '", key_, "' is given twice");
    return parent[key_] = std::move(value);
  }

  bool add(Json value) {
    insert(std::move(value));
    return true;
  }

  bool open(Json empty) {
    check(open_.size() < max_depth, "its JSON nests more than ", max_depth, " deep");
    Json& opened = insert(std::move(empty));
    if (open_.size() == 1) in_model_ = key_ == "model" && opened.is_object();
    if (open_.size() == 2 && in_model_) {
      check(key_ != "vocab" || opened.is_object(),
            "model.vocab is a list, as a Unigram model's is; only BPE is supported");
      if (key_ == "vocab") place_ = Place::vocab;
      if (key_ == "merges" && opened.is_array()) place_ = Place::merges;
    }
    open_.push_back(&opened);
    return true;
  }

  bool close() {
    open_.pop_back();
    place_ = Place::settings;
    return true;
  }

  void add_spaced_merge(std::string_view merge) {
    if (merge.starts_with("#version")) return;
    if (std::ranges::count(merge, ' ') != 1) refuse_merge();
    file_.merges.add_half(merge.substr(0, merge.find(' ')));
    file_.merges.add_half(merge.substr(merge.find(' ') + 1));
    finish_merge();
  }

  void finish_merge() {
    if (file_.merges.halves() != 2 * (merges_ + 1)) refuse_merge();
    check(++merges_ <= max_merges, "it has more than ", max_merges, " merges");
  }

  [[noreturn]] void refuse_merge() const {
    fail("model.merges[", merges_, R"(] should be two tokens, as "a b" or ["a", "b"])");
  }

  TokenizerJson& file_;
  std::vector<Json*> open_;
  std::string key_;
  Place place_ = Place::settings;
  bool in_model_ = false;
  std::size_t settings_ = 0;
  std::size_t merges_ = 0;
};

}  // namespace

TokenizerJson parse_tokenizer_json(std::string_view text) {
  TokenizerJson file;
  TokenizerEvents events(file);
  Json::sax_parse(text, &events);
  check(file.settings.is_object(), "expected a JSON object, got ", file.settings.type_name());
  return file;
}

}  // namespace halftape::tokenizing
