#include <halftape/factories.h>
#include <halftape/memory.h>
#include <halftape/train/dataset.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "backend/math/philox.h"
#include "core/log.h"
#include "io/crc32c.h"
#include "io/token_file.h"
#include "train/data_rules.h"

namespace halftape::train {
namespace {

/// Keeps the draws of rows apart from the model's, which share their seed and count positions up from 0.
constexpr std::uint64_t data_positions = std::uint64_t{1} << 63;
/// Reading all of a large file would hold up the start.
constexpr std::int64_t tokens_checked_ahead = 1 << 25;
constexpr std::int64_t tokens_checked_at_once = 1 << 16;

template <class Unsigned>
std::vector<std::int64_t> widened_tokens(const io::TokenFile& file, std::int64_t first, std::int64_t count) {
  std::vector<std::int64_t> tokens(count);
  for (std::int64_t i = 0; i < count; ++i) {
    Unsigned value = 0;
    std::memcpy(&value, file.tokens.get() + (first + i) * sizeof value, sizeof value);
    tokens[i] = file.is_signed ? static_cast<std::int64_t>(static_cast<std::make_signed_t<Unsigned>>(value))
                               : static_cast<std::int64_t>(value);
  }
  return tokens;
}

auto reader_of(io::TokenFile file) {
  return [file = std::move(file)](std::int64_t first, std::int64_t count) {
    if (file.token_bytes == 1) return widened_tokens<std::uint8_t>(file, first, count);
    if (file.token_bytes == 2) return widened_tokens<std::uint16_t>(file, first, count);
    if (file.token_bytes == 4) return widened_tokens<std::uint32_t>(file, first, count);
    return widened_tokens<std::uint64_t>(file, first, count);
  };
}

}  // namespace

TokenDataset::TokenDataset(Reader read, std::int64_t size, std::string name, bool is_text)
    : read_(std::move(read)), size_(size), name_(std::move(name)), is_text_(is_text) {}

TokenDataset TokenDataset::from_text(std::string text, std::string name) {
  const auto owner = std::make_shared<const std::string>(normalized_text(std::move(text), name));
  const io::TokenFile bytes{.tokens = {owner, reinterpret_cast<const std::byte*>(owner->data())},
                            .count = std::ssize(*owner),
                            .token_bytes = 1};
  return {reader_of(bytes), bytes.count, std::move(name), true};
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
  return {reader_of(file), file.count, concat(path)};
}

TokenDataset TokenDataset::from_file(const std::filesystem::path& path) {
  if (io::is_token_file(path)) return from_token_file(path);
  io::refuse_foreign_format(io::File::open(path));
  TokenDataset text = from_text_file(path);
  if (std::ranges::count(text.read_(0, std::min(text.size(), tokens_checked_at_once)), 0) > 0) {
    write_log(LogLevel::warning, concat(path,
                                        " has NUL bytes, so it may not be text, but each of its bytes is "
                                        "read as a token; tokens go in a .npy or .bin file"));
  }
  return text;
}

std::vector<std::int64_t> TokenDataset::known_tokens(std::int64_t first, std::int64_t count,
                                                     std::int64_t vocab) const {
  std::vector<std::int64_t> tokens = read_(first, count);
  for (std::int64_t i = 0; i < count; ++i) {
    if (tokens[i] < 0 || tokens[i] >= vocab)
      fail(name_, " has the token ", tokens[i], " at offset ", first + i, ", outside a vocabulary of ",
           vocab);
  }
  return tokens;
}

std::int64_t TokenDataset::operator[](std::int64_t index) const {
  check(index >= 0 && index < size(), name_, " has ", size(), " tokens, so none at ", index);
  return read_(index, 1).front();
}

std::string TokenDataset::fingerprint() const {
  constexpr std::int64_t places = 64;
  constexpr std::int64_t run = 1024;
  std::string sample;
  for (std::int64_t place = 0; place < places; ++place) {
    const std::int64_t first = size() * place / places;
    for (const std::int64_t token : read_(first, std::min(run, size() - first)))
      sample += std::to_string(token) + ' ';
  }
  return concat(size(), '-', std::hex, io::crc32c(sample));
}

std::pair<TokenDataset, TokenDataset> TokenDataset::split(double share) const {
  const std::int64_t kept = size() - held_out_count(size(), share, name_, "tokens");
  const auto read_end = [read = read_, kept](std::int64_t first, std::int64_t count) {
    return read(kept + first, count);
  };
  return {{read_, kept, "the training part of " + name_, is_text_},
          {read_end, size() - kept, "the held-out part of " + name_, is_text_}};
}

void TokenDataset::check_length(const BatchOptions& options) const {
  check_batch_options(options);
  const std::int64_t tokens = Shape{options.ranks, options.batch, options.length}.numel();
  check(size() > tokens, name_, " is too short: it has ", size(), " tokens, and a batch of ", options.batch,
        " x ", options.length, options.ranks > 1 ? concat(" on each of ", options.ranks, " ranks") : "",
        " needs ", static_cast<std::uint64_t>(tokens) + 1);
}

void TokenDataset::check_fits(const BatchOptions& options, std::int64_t vocab) const {
  check_length(options);
  const std::int64_t end = std::min(size(), tokens_checked_ahead);
  for (std::int64_t first = 0; first < end; first += tokens_checked_at_once)
    known_tokens(first, std::min(tokens_checked_at_once, end - first), vocab);
}

Batch TokenDataset::batch(std::int64_t index, const BatchOptions& options) const {
  check_length(options);
  check(index >= 0, "batch: expected an index of 0 or more, got ", index);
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
    const std::vector<std::int64_t> row = known_tokens(first, options.length + 1, vocab);
    inputs.insert(inputs.end(), row.begin(), row.end() - 1);
    targets.insert(targets.end(), row.begin() + 1, row.end());
  }
  const Shape shape{std::ssize(starts), options.length};
  return {from_vector(inputs, shape, {.device = options.device}),
          from_vector(targets, shape, {.device = options.device})};
}

}  // namespace halftape::train
