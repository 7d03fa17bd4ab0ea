#include "io/token_file.h"

#include <algorithm>
#include <array>

#include "core/check.h"

namespace halftape::io {
namespace {

struct Format {
  std::uint32_t magic;
  std::uint32_t version;
  int token_bytes;
};

constexpr std::array llm_c_formats{Format{20240520, 1, 2}, Format{20240801, 7, 4}};
constexpr std::int64_t llm_c_header_bytes = 1024;

}  // namespace

TokenFile map_token_file(const Path& path) {
  const File file = File::open(path);
  const auto bytes = static_cast<std::int64_t>(file.size());
  std::array<std::uint32_t, 3> header{};
  file.read(header.data(), std::min<std::size_t>(bytes, sizeof header), 0);
  const auto [magic, version, count] = header;

  const auto* format = std::ranges::find(llm_c_formats, magic, &Format::magic);
  if (format == llm_c_formats.end()) {
    check(bytes % 2 == 0, path, " is not a token file, or is cut off: 16-bit tokens cannot fill ", bytes,
          " bytes");
    return {file.map(), bytes / 2, 2};
  }
  check(bytes >= llm_c_header_bytes, path, " is cut off inside its header");
  check(version == format->version, path, ": expected version ", format->version, " of llm.c's format, got ",
        version);
  const std::int64_t expected = llm_c_header_bytes + std::int64_t{count} * format->token_bytes;
  check(bytes == expected, path, " is damaged or cut off: its header counts ", count, " tokens, which make ",
        expected, " bytes, but it has ", bytes);
  const std::shared_ptr<const std::byte> mapping = file.map();
  return {{mapping, mapping.get() + llm_c_header_bytes}, count, format->token_bytes};
}

}  // namespace halftape::io
