#include "io/npy.h"

#include <algorithm>
#include <vector>

#include "core/text.h"

// A file is the magic, a version in two bytes, the header's length, a Python dict as text, and the elements.

namespace halftape::io {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::uint32_t most_npy_header_bytes = 1 << 16;

/// What stands between `start` and the next of `ends`.
std::string_view after(std::string_view header, std::string_view start, const char* ends, const Path& path) {
  const std::size_t found = header.find(start);
  const std::size_t end =
      found == std::string_view::npos ? found : header.find_first_of(ends, found + start.size());
  check(end != std::string_view::npos, path, " is damaged, or is not a plain array: its header has no ",
        start);
  return header.substr(found + start.size(), end - found - start.size());
}

std::vector<std::int64_t> sizes_in(std::string_view tuple, const Path& path) {
  std::vector<std::int64_t> sizes;
  while (!tuple.empty()) {
    const std::size_t end = std::min(tuple.find(','), tuple.size());
    const std::optional<std::int64_t> size = parse_number<std::int64_t>(tuple.substr(0, end));
    check(size >= 0, path, " is damaged: its shape is not a list of sizes");
    sizes.push_back(*size);
    tuple.remove_prefix(std::min(end + 1, tuple.size()));
  }
  return sizes;
}

}  // namespace

bool is_npy(const File& file) {
  return file.size() >= npy_magic.size() && file.read(npy_magic.size()) == npy_magic;
}

TokenFile map_npy(const File& file) {
  const Path& path = file.path();
  const int version = static_cast<unsigned char>(file.read(2, npy_magic.size())[0]);
  check(version >= 1 && version <= 3, path, ": expected version 1, 2 or 3 of NumPy's format, got ", version);
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  std::uint32_t length = 0;
  file.read(&length, length_bytes, npy_magic.size() + 2);
  check(length <= most_npy_header_bytes, path, " is damaged: its header is over the limit of ",
        most_npy_header_bytes, " bytes");
  const std::uint64_t start = npy_magic.size() + 2 + length_bytes + length;
  std::string header = file.read(length, start - length);
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');

  const std::string_view type = after(header, "'descr':'", "'", path);
  check(type.size() == 3 && (type[1] == 'u' || type[1] == 'i') &&
            std::string_view("1248").find(type[2]) != std::string_view::npos,
        path, ": expected integer tokens, got the NumPy type '", type.substr(0, 16),
        "'; convert it with astype('<u4')");
  const int token_bytes = type[2] - '0';
  check(type[0] != '>' || token_bytes == 1, path, " is big-endian; convert it with astype('<u4')");
  const std::vector<std::int64_t> sizes = sizes_in(after(header, "'shape':(", ")", path), path);
  check(after(header, "'fortran_order':", ",}", path) == "False" ||
            std::ranges::count_if(sizes, [](std::int64_t size) { return size > 1; }) < 2,
        path, " is stored column by column; convert it with numpy.ascontiguousarray");

  std::uint64_t bytes = token_bytes;
  for (const std::int64_t size : sizes)
    check(!__builtin_mul_overflow(bytes, size, &bytes), path, " is damaged: its shape is too large");
  check(file.size() - start == bytes, path, " is damaged or cut off: its shape makes ", bytes,
        " bytes of tokens, but it has ", file.size() - start);
  const std::shared_ptr<const std::byte> mapping = file.map();
  return {{mapping, mapping.get() + start},
          static_cast<std::int64_t>(bytes / token_bytes),
          token_bytes,
          type[1] == 'i'};
}

}  // namespace halftape::io
