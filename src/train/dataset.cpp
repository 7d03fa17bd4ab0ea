#include <halftape/factories.h>
#include <halftape/memory.h>
#include <halftape/train/dataset.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iterator>
#include <system_error>

#include "backend/math/philox.h"
#include "core/check.h"

namespace halftape::train {
namespace {

/// Keeps the draws of rows apart from the model's, which share their seed and count positions up from 0.
constexpr std::uint64_t data_positions = std::uint64_t{1} << 63;

}  // namespace

TokenDataset TokenDataset::from_text(std::string text, std::string name) {
  check(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"), name,
        " is UTF-16 or UTF-32; save it as UTF-8");
  const std::size_t start = text.starts_with("\xEF\xBB\xBF") ? 3 : 0;
  std::size_t kept = 0;
  for (std::size_t i = start; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return {std::move(text), std::move(name)};
}

TokenDataset TokenDataset::from_text_file(const std::filesystem::path& path) {
  const std::string name = concat(path);
  std::error_code error;
  check(!is_directory(path, error), name, " is a folder, not a text file");
  check(is_regular_file(path, error), "cannot read ", name, ": ",
        error ? error.message() : "it is not a regular file");
  const std::size_t bytes = file_size(path);
  const std::size_t free = memory_resource(Device::cpu())->capacity(Device::cpu()).free_bytes;
  check(bytes <= free, name, " is ", format_bytes(bytes), ", but a text is read into memory and only ",
        format_bytes(free), " is free");

  std::string text(bytes, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text))) {
    fail("cannot read ", name, ": ", std::generic_category().message(errno));
  }
  return from_text(std::move(text), name);
}

std::int64_t TokenDataset::operator[](std::int64_t index) const {
  check(index >= 0 && index < size(), name_, " has ", size(), " tokens, so none at ", index);
  return static_cast<unsigned char>(bytes_[index]);
}

void TokenDataset::check_length(const BatchOptions& options) const {
  check(options.batch > 0 && options.length > 0, "batch: expected a positive batch and length, got ",
        options.batch, " and ", options.length);
  const std::int64_t tokens = Shape{options.batch, options.length}.numel();
  check(size() > tokens, name_, " is too short: it has ", size(), " tokens, and a batch of ", options.batch,
        " x ", options.length, " needs ", static_cast<std::uint64_t>(tokens) + 1);
}

void TokenDataset::check_fits(const BatchOptions& options, std::int64_t vocab) const {
  check_length(options);
  const auto unknown = std::ranges::find_if(bytes_, [&](unsigned char token) { return token >= vocab; });
  if (unknown == bytes_.end()) return;
  const std::int64_t offset = unknown - bytes_.begin();
  fail(name_, " has the token ", (*this)[offset], " at offset ", offset, ", outside a vocabulary of ", vocab);
}

Batch TokenDataset::batch(std::int64_t index, const BatchOptions& options) const {
  check_length(options);
  check(index >= 0, "batch: expected an index of 0 or more, got ", index);
  const std::int64_t tokens = options.batch * options.length;
  const auto row_start = [&](std::int64_t row) {
    if (!options.shuffle) return index % ((size() - 1) / tokens) * tokens + row * options.length;
    const math::RandomBits bits = math::philox({options.seed, data_positions + index}, row);
    return static_cast<std::int64_t>((std::uint64_t{bits[0]} << 32 | bits[1]) % (size() - options.length));
  };

  std::vector<std::int64_t> inputs;
  std::vector<std::int64_t> targets;
  for (std::int64_t row = 0; row < options.batch; ++row) {
    const auto* first = reinterpret_cast<const unsigned char*>(bytes_.data()) + row_start(row);
    inputs.insert(inputs.end(), first, first + options.length);
    targets.insert(targets.end(), first + 1, first + options.length + 1);
  }
  const Shape shape{options.batch, options.length};
  return {from_vector(inputs, shape, {.device = options.device}),
          from_vector(targets, shape, {.device = options.device})};
}

}  // namespace halftape::train
