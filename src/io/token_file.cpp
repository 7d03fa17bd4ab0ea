#include "io/token_file.h"

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "core/log.h"
#include "core/text.h"
#include "io/npy.h"

namespace halftape::io {
namespace {

struct Format {
  std::uint32_t magic;
  std::uint32_t version;
  int token_bytes;
};

constexpr std::array llm_c_formats{Format{20240520, 1, 2}, Format{20240801, 7, 4}};
constexpr std::int64_t llm_c_header_bytes = 1024;

struct ForeignFormat {
  std::string_view magic;
  const char* what;
  std::size_t offset = 0;
};

using std::string_view_literals::operator""sv;
constexpr std::array foreign_formats{
    ForeignFormat{"\x1F\x8B\x08", "is compressed with gzip; unpack it first"},
    ForeignFormat{"\x28\xB5\x2F\xFD", "is compressed with zstd; unpack it first"},
    ForeignFormat{"\xFD\x37zXZ", "is compressed with xz; unpack it first"},
    ForeignFormat{"1AY&SY", "is compressed with bzip2; unpack it first", 4},
    ForeignFormat{"\x04\x22\x4D\x18", "is compressed with lz4; unpack it first"},
    ForeignFormat{"7z\xBC\xAF\x27\x1C", "is a 7z archive; unpack it first"},
    ForeignFormat{"ustar\0"sv, "is a tar archive; unpack it first", 257},
    ForeignFormat{"ustar  \0"sv, "is a tar archive; unpack it first", 257},
    ForeignFormat{"PK\x03\x04",
                  "is a zip archive, as .npz and .pt files are; unpack it, or save the tokens as .npy"},
    ForeignFormat{"PAR1\x15", "is a Parquet table; save its text, or its tokens as .npy"},
    ForeignFormat{"ARROW1\0"sv, "is an Arrow table; save its text, or its tokens as .npy"},
    ForeignFormat{"\x89HDF\r\n", "is an HDF5 file; save its tokens as .npy"},
    ForeignFormat{"%PDF-", "is a PDF; save its text"}};

/// Bare tokens have no header, but wider ones show in the high halves of their words, which stay near zero.
void check_bare_tokens(const File& file) {
  constexpr std::uint16_t most_in_a_high_half = 15;  // For a vocabulary of up to 2^20.
  constexpr std::size_t telling_variety = 32;
  std::vector<std::uint16_t> halves(std::min<std::uint64_t>(file.size(), 1 << 16) / 8 * 4);
  file.read(halves.data(), 2 * halves.size(), 0);
  std::set<std::uint16_t> lows;
  std::uint16_t highest = 0;
  bool wider_still = file.size() % 8 == 0;
  for (std::size_t i = 0; i < halves.size(); i += 2) {
    lows.insert(halves[i]);
    highest = std::max(highest, halves[i + 1]);
    wider_still &= i % 4 == 0 || halves[i] == 0;
  }
  const std::string wide = concat(
      file.path(), " seems to hold ", wider_still ? 64 : 32,
      "-bit tokens, but a bare .bin file is read as 16-bit ones; save them as .npy, which states its type");
  if (file.size() % 4 == 0 && highest <= most_in_a_high_half) {
    check(lows.size() < telling_variety, wide);
    if (highest == 0 && lows.size() > 1 && halves.size() >= 16) write_log(LogLevel::warning, wide);
  }
  const auto is_text = [](unsigned char byte) {
    return (byte >= ' ' && byte < 0x7F) || byte == '\n' || byte == '\r' || byte == '\t';
  };
  if (halves.size() >= 64 && std::ranges::all_of(halves, [&](std::uint16_t half) {
        return is_text(half >> 8) && is_text(half & 0xFF);
      }))
    write_log(
        LogLevel::warning,
        concat(file.path(), " seems to hold text, but a .bin file is read as 16-bit tokens; rename it"));
}

}  // namespace

void refuse_foreign_format(const File& file) {
  const std::string start = file.read(std::min<std::uint64_t>(file.size(), 512));
  for (const auto& [magic, what, offset] : foreign_formats)
    check(start.size() < offset || !std::string_view(start).substr(offset).starts_with(magic), file.path(),
          ' ', what);
}

bool is_token_file(const Path& path) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".bin" || extension == ".npy") return true;
  const File file = File::open(path);
  std::uint32_t magic = 0;
  file.read(&magic, std::min<std::size_t>(file.size(), sizeof magic), 0);
  return is_npy(file) || std::ranges::count(llm_c_formats, magic, &Format::magic) > 0;
}

TokenFile map_token_file(const Path& path) {
  const File file = File::open(path);
  if (is_npy(file)) return map_npy(file);
  refuse_foreign_format(file);
  check(lower_case(path.extension().string()) != ".npy", path,
        " has no NumPy header; if it holds bare 16-bit tokens, name it .bin");
  const auto bytes = static_cast<std::int64_t>(file.size());
  std::array<std::uint32_t, 3> header{};
  file.read(header.data(), std::min<std::size_t>(bytes, sizeof header), 0);
  const auto [magic, version, count] = header;

  const auto* format = std::ranges::find(llm_c_formats, magic, &Format::magic);
  if (format == llm_c_formats.end()) {
    check(bytes % 2 == 0, path, " is not a token file, or is cut off: 16-bit tokens cannot fill ", bytes,
          " bytes");
    check_bare_tokens(file);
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
