#include <halftape/factories.h>
#include <halftape/memory.h>
#include <halftape/train/dataset.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "backend/math/philox.h"
#include "core/log.h"
#include "core/text.h"
#include "io/crc32c.h"
#include "io/token_file.h"

namespace halftape::train {
namespace {

/// Keeps the draws of rows apart from the model's, which share their seed and count positions up from 0.
constexpr std::uint64_t data_positions = std::uint64_t{1} << 63;
/// Reading all of a large file would hold up the start.
constexpr std::int64_t tokens_checked_ahead = 1 << 25;

}  // namespace

TokenDataset TokenDataset::from_text(std::string text, std::string name) {
  check(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"), name,
        " is UTF-16 or UTF-32; save it as UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  const auto owner = std::make_shared<const std::string>(with_lf_line_ends(std::move(text)));
  TokenDataset data;
  data.tokens_ = {owner, reinterpret_cast<const std::byte*>(owner->data())};
  data.size_ = std::ssize(*owner);
  data.name_ = std::move(name);
  return data;
}

TokenDataset TokenDataset::from_text_file(const std::filesystem::path& path) {
  const io::File file = io::File::open(path);
  const std::size_t free = memory_resource(Device::cpu())->capacity(Device::cpu()).free_bytes;
  check(file.size() <= free, path, " is ", format_bytes(file.size()),
        ", but a text is read into memory and only ", format_bytes(free), " is free");
  return from_text(file.read(file.size()), concat(path));
}

TokenDataset TokenDataset::from_token_file(const std::filesystem::path& path) {
  const io::TokenFile file = io::map_token_file(path);
  TokenDataset data;
  data.tokens_ = file.tokens;
  data.size_ = file.count;
  data.token_bytes_ = file.token_bytes;
  data.is_signed_ = file.is_signed;
  data.is_text_ = false;
  data.name_ = concat(path);
  return data;
}

TokenDataset TokenDataset::from_file(const std::filesystem::path& path) {
  if (io::is_token_file(path)) return from_token_file(path);
  io::refuse_foreign_format(io::File::open(path));
  TokenDataset text = from_text_file(path);
  if (std::memchr(text.tokens_.get(), 0, std::min<std::size_t>(text.size(), 64 * KiB)) != nullptr) {
    write_log(LogLevel::warning, concat(path,
                                        " has NUL bytes, so it may not be text, but each of its bytes is "
                                        "read as a token; tokens go in a .npy or .bin file"));
  }
  return text;
}

std::int64_t TokenDataset::token(std::int64_t index) const {
  const auto as = [&]<class T>(T value) -> std::int64_t {
    std::memcpy(&value, tokens_.get() + index * token_bytes_, sizeof value);
    return is_signed_ ? static_cast<std::int64_t>(static_cast<std::make_signed_t<T>>(value))
                      : static_cast<std::int64_t>(value);
  };
  if (token_bytes_ == 1) return as(std::uint8_t{});
  if (token_bytes_ == 2) return as(std::uint16_t{});
  return token_bytes_ == 4 ? as(std::uint32_t{}) : as(std::uint64_t{});
}

std::int64_t TokenDataset::known_token(std::int64_t index, std::int64_t vocab) const {
  const std::int64_t id = token(index);
  if (id < 0 || id >= vocab)
    fail(name_, " has the token ", id, " at offset ", index, ", outside a vocabulary of ", vocab);
  return id;
}

std::int64_t TokenDataset::operator[](std::int64_t index) const {
  check(index >= 0 && index < size(), name_, " has ", size(), " tokens, so none at ", index);
  return token(index);
}

std::string TokenDataset::fingerprint() const {
  constexpr std::int64_t places = 64;
  constexpr std::int64_t run = 1024;
  std::string sample;
  for (std::int64_t place = 0; place < places; ++place) {
    const std::int64_t first = size() * place / places;
    for (std::int64_t i = first; i < std::min(first + run, size()); ++i)
      sample += std::to_string(token(i)) + ' ';
  }
  return concat(size(), '-', std::hex, io::crc32c(sample));
}

void TokenDataset::check_length(const BatchOptions& options) const {
  check(options.batch > 0 && options.length > 0, "batch: expected a positive batch and length, got ",
        options.batch, " and ", options.length);
  check(options.rank >= 0 && options.rank < options.ranks, "batch: expected a rank below ", options.ranks,
        ", got ", options.rank);
  const std::int64_t tokens = Shape{options.ranks, options.batch, options.length}.numel();
  check(size() > tokens, name_, " is too short: it has ", size(), " tokens, and a batch of ", options.batch,
        " x ", options.length, options.ranks > 1 ? concat(" on each of ", options.ranks, " ranks") : "",
        " needs ", static_cast<std::uint64_t>(tokens) + 1);
}

void TokenDataset::check_fits(const BatchOptions& options, std::int64_t vocab) const {
  check_length(options);
  for (std::int64_t i = 0; i < std::min(size(), tokens_checked_ahead); ++i) known_token(i, vocab);
}

Batch TokenDataset::batch(std::int64_t index, const BatchOptions& options) const {
  check_length(options);
  check(index >= 0, "batch: expected an index of 0 or more, got ", index);
  check(options.accumulate > 0, "batch: expected a positive accumulate, got ", options.accumulate);
  const std::int64_t rows = options.ranks * options.batch;
  const std::int64_t own_first = options.rank * options.batch;
  if (!options.shuffle) {
    // It wraps round where one batch as large as the step would.
    const std::int64_t whole = (size() - 1) / (rows * options.length);
    const std::int64_t cycle = whole < options.accumulate ? whole : whole - whole % options.accumulate;
    return rows_from(index % cycle * rows + own_first, options);
  }
  std::vector<std::int64_t> starts;
  for (std::int64_t row = own_first; row < own_first + options.batch; ++row) {
    const math::RandomBits bits = math::philox({options.seed, data_positions + index / options.accumulate},
                                               index % options.accumulate * rows + row);
    starts.push_back(
        static_cast<std::int64_t>((std::uint64_t{bits[0]} << 32 | bits[1]) % (size() - options.length)));
  }
  return rows_at(starts, options);
}

Batch TokenDataset::rows_from(std::int64_t first_row, const BatchOptions& options) const {
  check_length({options.batch, options.length});
  const std::int64_t rows = (size() - 1) / options.length;
  check(first_row >= 0 && first_row <= rows - options.batch, name_, " has ", rows, " rows of ",
        options.length, " tokens, so not ", options.batch, " from row ", first_row);
  std::vector<std::int64_t> starts;
  for (std::int64_t row = first_row; row < first_row + options.batch; ++row)
    starts.push_back(row * options.length);
  return rows_at(starts, options);
}

Batch TokenDataset::rows_at(const std::vector<std::int64_t>& starts, const BatchOptions& options) const {
  const std::int64_t vocab = options.vocab.value_or(std::numeric_limits<std::int64_t>::max());
  std::vector<std::int64_t> inputs;
  std::vector<std::int64_t> targets;
  for (const std::int64_t first : starts) {
    for (std::int64_t i = first; i < first + options.length; ++i) {
      inputs.push_back(known_token(i, vocab));
      targets.push_back(known_token(i + 1, vocab));
    }
  }
  const Shape shape{std::ssize(starts), options.length};
  return {from_vector(inputs, shape, {.device = options.device}),
          from_vector(targets, shape, {.device = options.device})};
}

}  // namespace halftape::train
