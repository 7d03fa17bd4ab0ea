#include <halftape/factories.h>
#include <halftape/memory.h>
#include <halftape/train/dataset.h>

#include <algorithm>
#include <limits>

#include "backend/math/philox.h"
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
  data.name_ = concat(path);
  return data;
}

TokenDataset TokenDataset::from_file(const std::filesystem::path& path) {
  return lower_case(path.extension().string()) == ".bin" ? from_token_file(path) : from_text_file(path);
}

std::int64_t TokenDataset::token(std::int64_t index) const {
  if (token_bytes_ == 4) return reinterpret_cast<const std::uint32_t*>(tokens_.get())[index];
  if (token_bytes_ == 2) return reinterpret_cast<const std::uint16_t*>(tokens_.get())[index];
  return std::to_integer<std::int64_t>(tokens_.get()[index]);
}

std::int64_t TokenDataset::known_token(std::int64_t index, std::int64_t vocab) const {
  const std::int64_t id = token(index);
  if (id >= vocab)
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
  const std::int64_t tokens = options.ranks * options.batch * options.length;
  const auto row_start = [&](std::int64_t row) {
    if (!options.shuffle) return index % ((size() - 1) / tokens) * tokens + row * options.length;
    const math::RandomBits bits = math::philox({options.seed, data_positions + index}, row);
    return static_cast<std::int64_t>((std::uint64_t{bits[0]} << 32 | bits[1]) % (size() - options.length));
  };

  const std::int64_t vocab = options.vocab.value_or(std::numeric_limits<std::int64_t>::max());
  std::vector<std::int64_t> inputs;
  std::vector<std::int64_t> targets;
  for (std::int64_t row = 0; row < options.batch; ++row) {
    const std::int64_t first = row_start(options.rank * options.batch + row);
    for (std::int64_t i = first; i < first + options.length; ++i) {
      inputs.push_back(known_token(i, vocab));
      targets.push_back(known_token(i + 1, vocab));
    }
  }
  const Shape shape{options.batch, options.length};
  return {from_vector(inputs, shape, {.device = options.device}),
          from_vector(targets, shape, {.device = options.device})};
}

}  // namespace halftape::train
