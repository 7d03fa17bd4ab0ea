#include <halftape/train/dataset.h>

#include <algorithm>
#include <array>

#include "fuzz/targets.h"
#include "support/resources.h"

// The input is a letter for the kind of file, six characters for the batch to cut, and then the file.
// `t` is text and `h` a token file whose first 12 bytes are padded to llm.c's 1024. Any other is as it
// stands.

namespace halftape::fuzz {
namespace {

using Tokens = std::vector<std::int64_t>;

constexpr std::size_t option_bytes = 7;

/// A digit stands for itself, and the characters after 9 for the numbers at which arithmetic goes wrong.
std::int64_t number_for(unsigned char code) {
  constexpr std::array<std::int64_t, 8> edges{-1,        256,       65536,     INT32_MAX,
                                              1LL << 32, 1LL << 62, INT64_MAX, INT64_MIN};
  const std::size_t choice = static_cast<unsigned char>(code - '0') % (10 + edges.size());
  return choice < 10 ? static_cast<std::int64_t>(choice) : edges.at(choice - 10);
}

Tokens little_endian_words(std::string_view bytes, std::size_t width) {
  Tokens words(bytes.size() / width);
  for (std::size_t i = 0; i < words.size() * width; ++i)
    words[i / width] |= std::int64_t{static_cast<unsigned char>(bytes[i])} << 8 * (i % width);
  return words;
}

/// Nothing for a file that should be refused.
std::optional<Tokens> tokens_of_file(std::string_view file) {
  Tokens header = little_endian_words(file.substr(0, 12), 4);
  header.resize(3);
  const bool wide = header[0] == 20240801;
  if (!wide && header[0] != 20240520)
    return file.size() % 2 == 0 ? std::optional(little_endian_words(file, 2)) : std::nullopt;
  const int width = wide ? 4 : 2;
  if (header[1] != (wide ? 7 : 1) || std::ssize(file) != 1024 + header[2] * width) return std::nullopt;
  return little_endian_words(file.substr(1024), width);
}

std::optional<Tokens> tokens_of_text(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return std::nullopt;
  Tokens kept;
  int before = 0;
  for (const unsigned char c : text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0)) {
    if (c != '\n' || before != '\r') kept.push_back(c == '\r' ? '\n' : c);
    before = c;
  }
  return kept;
}

/// For a NumPy file that was accepted: the elements end it, in the type that its header names.
Tokens tokens_of_npy(std::string_view file) {
  const std::size_t length_bytes = file[6] == 1 ? 2 : 4;
  const std::size_t start =
      8 + length_bytes + little_endian_words(file.substr(8, length_bytes), length_bytes)[0];
  std::string header(file.substr(8 + length_bytes, start - 8 - length_bytes));
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');
  const std::string_view type = cut_at(header, "'descr':'").second;
  const int width = type[2] - '0';
  Tokens words = little_endian_words(file.substr(start), width);
  for (std::int64_t& word : words)
    word = type[1] == 'i' ? word << (64 - 8 * width) >> (64 - 8 * width) : word;
  return words;
}

/// Valid bytes may still look like something else. The message then says what.
bool names_another_format(const std::string& path) try {
  train::TokenDataset::from_file(path);
  return false;
} catch (const Error& error) {
  const std::string_view message = error.what();
  return std::ranges::any_of(
      std::array{"; unpack it", "; save its", "-bit tokens, but"},
      [&](const char* advice) { return message.find(advice) != std::string_view::npos; });
}

void check_batch(const train::TokenDataset& data, const Tokens& all, std::int64_t index,
                 const train::BatchOptions& options) {
  const double wanted =
      1.0 * options.ranks * static_cast<double>(options.batch) * static_cast<double>(options.length);
  const bool fills = options.batch > 0 && options.length > 0 && options.rank >= 0 &&
                     options.rank < options.ranks && wanted < static_cast<double>(all.size());
  const auto is_known = [&](std::int64_t token) { return token >= 0 && token < *options.vocab; };
  const bool fits = fills && std::ranges::all_of(all, is_known);
  require(is_accepted([&] { data.check_fits(options, *options.vocab); }) == fits, "check_fits is right");

  const std::optional<train::Batch> batch = unless_refused([&] { return data.batch(index, options); });
  require(batch ? fills && index >= 0 : !fits || index < 0, "a batch is cut if the data fits it");
  if (!batch) return;
  const Tokens inputs = batch->inputs.to_vector<std::int64_t>();
  const Tokens targets = batch->targets.to_vector<std::int64_t>();
  const Shape shape{options.batch, options.length};
  require(batch->inputs.shape() == shape && batch->targets.shape() == shape, "it has the shape asked for");
  const std::int64_t batches = (std::ssize(all) - 1) / options.length / options.batch / options.ranks;
  for (std::int64_t row = 0; row < options.batch; ++row) {
    Tokens stretch(inputs.begin() + row * options.length, inputs.begin() + (row + 1) * options.length);
    const auto row_targets = targets.begin() + row * options.length;
    stretch.push_back(row_targets[options.length - 1]);
    require(std::equal(stretch.begin() + 1, stretch.end(), row_targets), "targets are one token on");
    require(std::ranges::all_of(stretch, is_known), "a batch holds only known tokens");
    const std::int64_t rows_before = (index % batches * options.ranks + options.rank) * options.batch + row;
    const auto in_order = all.begin() + rows_before * options.length;
    require(options.shuffle ? std::search(all.begin(), all.end(), stretch.begin(), stretch.end()) != all.end()
                            : std::equal(stretch.begin(), stretch.end(), in_order),
            "a row is a stretch of the file, and unshuffled the next one");
  }
}

}  // namespace

bool try_tokens(std::string_view input) {
  if (input.size() < option_bytes) return false;
  std::string file(input.substr(option_bytes));
  if (input[0] == 'h' && file.size() >= 12) file.insert(12, 1012, '\0');
  const bool named_as_text = input[0] == 't';
  static const ScratchFolder folder;
  const CapturedLog warnings;
  const std::string path = folder.write(named_as_text ? "data.txt" : "data.bin", file);
  const auto data = unless_refused([&] { return train::TokenDataset::from_file(path); });
  const bool is_npy = file.starts_with("\x93NUMPY");
  if (!data && (is_npy || names_another_format(path))) return false;

  const bool is_text =
      named_as_text && !file.starts_with("\x88\xD8\x34\x01") && !file.starts_with("\xA1\xD9\x34\x01");
  const std::optional<Tokens> expected = is_npy    ? tokens_of_npy(file)
                                         : is_text ? tokens_of_text(file)
                                                   : tokens_of_file(file);
  require(data.has_value() == expected.has_value(), "a file is accepted just if it is valid");
  if (!data) return false;
  require(data->size() == std::ssize(*expected), "every token is counted");
  for (std::int64_t i = 0; i < data->size(); ++i)
    require((*data)[i] == (*expected)[i], "each token is right");
  require(!is_accepted([&] { (*data)[data->size()]; }), "there is no token past the end");

  for (const bool shuffle : {false, true}) {
    check_batch(*data, *expected, number_for(input[1]),
                {.batch = number_for(input[2]),
                 .length = number_for(input[3]),
                 .shuffle = shuffle,
                 .vocab = number_for(input[4]),
                 .rank = static_cast<int>(number_for(input[5])),
                 .ranks = static_cast<int>(number_for(input[6]))});
  }
  return true;
}

}  // namespace halftape::fuzz
