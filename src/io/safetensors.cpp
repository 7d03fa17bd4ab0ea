#include <halftape/factories.h>
#include <halftape/io/safetensors.h>
#include <halftape/memory.h>
#include <halftape/ops.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>
#include <vector>

#include "core/check.h"
#include "io/folder_update.h"
#include "io/json.h"
#include "nn/state_dict.h"

// A file is the header's length in 8 bytes, a JSON header, and the tensors' row-major bytes with no gaps.

namespace halftape::io {
namespace {

static_assert(std::endian::native == std::endian::little, "the file formats are little-endian");

constexpr const char* metadata_key = "__metadata__";
/// In the order of `DType`.
constexpr std::array<std::string_view, 8> dtype_names{"BOOL", "U8",   "I32", "I64",
                                                      "F16",  "BF16", "F32", "F64"};

struct Entry {
  std::string name;
  Shape shape = {};
  DType dtype = DType::f32;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct Header {
  std::vector<Entry> entries;
  Metadata metadata;
  std::uint64_t data_start = 0;
};

std::vector<std::int64_t> sizes_at(const Json& description, const char* key) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && value.get<std::int64_t>() >= 0;
  };
  const auto list = description.find(key);
  check(list != description.end() && list->is_array() && std::all_of(list->begin(), list->end(), is_size),
        "expected ", key, " to be a list of sizes");
  return *list;
}

Entry parse_entry(const std::string& name, const Json& description) {
  const auto dtype = description.find("dtype");
  check(dtype != description.end() && dtype->is_string(), "it has no dtype");
  const auto* known = std::ranges::find(dtype_names, dtype->get<std::string>());
  check(known != dtype_names.end(), "halftape has no type for ", *dtype);
  const std::vector<std::int64_t> offsets = sizes_at(description, "data_offsets");
  check(offsets.size() == 2 && offsets[0] <= offsets[1], "expected data_offsets [begin, end]");
  Entry entry{name, sizes_at(description, "shape"), static_cast<DType>(known - dtype_names.begin()),
              static_cast<std::uint64_t>(offsets[0]), static_cast<std::uint64_t>(offsets[1])};
  const std::uint64_t bytes = entry.end - entry.begin;
  const std::size_t element = size_of(entry.dtype);
  check(bytes % element == 0 && std::cmp_equal(bytes / element, entry.shape.numel()), bytes,
        " bytes do not match ", entry.dtype, ' ', entry.shape);
  return entry;
}

Metadata parse_metadata(const Json& json) {
  if (json.is_null()) return {};
  check(json.is_object() && std::all_of(json.begin(), json.end(), std::mem_fn(&Json::is_string)),
        "expected a map of strings");
  return json;
}

void check_layout(Header& header, const File& file) {
  std::ranges::sort(header.entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  std::uint64_t end = 0;
  for (const Entry& entry : header.entries) {
    check(entry.begin == end, file.path(), " is damaged: '", entry.name,
          entry.begin < end ? "' overlaps the tensor before it" : "' comes after a gap");
    end = entry.end;
  }
  end += header.data_start;
  check(file.size() >= end, file.path(), " is cut off: it has ", file.size(), " of ", end, " bytes");
  check(file.size() == end, file.path(), " is damaged: ", file.size() - end, " bytes follow its last tensor");
}

Header read_header(const File& file) {
  std::uint64_t length = 0;
  file.read(&length, sizeof length, 0);
  check(length <= max_json_bytes, file.path(),
        " is not a safetensors file, or its header is over the limit of ", format_bytes(max_json_bytes));
  const Json json = parse_json(file.read(length, sizeof length), file.path());
  Header header{{}, {}, sizeof length + length};
  for (const auto& [name, description] : json.items()) {
    try {
      if (name == metadata_key)
        header.metadata = parse_metadata(description);
      else
        header.entries.push_back(parse_entry(name, description));
    } catch (const Error& error) {
      fail(file.path(), ", '", name, "': ", error.what());
    }
  }
  check_layout(header, file);
  return header;
}

StoredTensor stored_at(const std::shared_ptr<const File>& file, const Entry& entry, const FilePlace& place) {
  const auto read = [file, offset = place.offset, dtype = entry.dtype](const Shape& shape,
                                                                       std::int64_t skipped) {
    Tensor tensor = empty(shape, {.dtype = dtype});
    file->read(tensor.data_ptr(), tensor.nbytes(), offset + skipped * size_of(dtype));
    return tensor;
  };
  const Shape shape = entry.shape;
  if (shape.empty() || shape.numel() == 0)
    return {shape, entry.dtype, [read, shape] { return read(shape, 0); }};
  const auto rows = [read, shape](std::int64_t begin, std::int64_t end) {
    Shape piece = shape;
    piece[0] = end - begin;
    return read(piece, shape.numel() / shape[0] * begin);
  };
  return {shape, entry.dtype, RowReader{shape, rows, place}};
}

StoredStateDict open_file(const Path& path) {
  const auto file = std::make_shared<const File>(File::open(path));
  const Header header = read_header(*file);
  const auto backing = std::make_shared<BackingFile>(file->descriptor(), concat(path));
  StoredStateDict stored;
  for (const Entry& entry : header.entries)
    stored.emplace(entry.name, stored_at(file, entry, {backing, header.data_start + entry.begin}));
  return stored;
}

StoredStateDict open_shards(const Path& index) {
  const Json weight_map = read_json(index)["weight_map"];
  check(weight_map.is_object(), index, ": expected a weight_map of tensors to files");
  std::map<Path, StoredStateDict> shards;
  StoredStateDict stored;
  for (const auto& [name, value] : weight_map.items()) {
    const Path shard = value.is_string() ? value.get<std::string>() : "";
    check(!shard.empty() && shard == shard.filename(), index, ": expected '", name,
          "' to be in a file beside the index, got ", value);
    if (!shards.contains(shard)) shards.emplace(shard, open_file(index.parent_path() / shard));
    const auto found = shards[shard].find(name);
    check(found != shards[shard].end(), index, " puts '", name, "' in ", shard, ", which does not hold it");
    stored.insert(*found);
  }
  return stored;
}

/// A piece at a time, so that a tensor which waits elsewhere stays there.
void write_values(const File& file, const Tensor& values) {
  const auto step = static_cast<std::int64_t>(4 * MiB / size_of(values.dtype()));
  const Tensor flat = reshape(values, {values.numel()});
  std::vector<std::int64_t> buffer(std::min(values.nbytes(), 4 * MiB) / sizeof(std::int64_t) + 1);
  for (std::int64_t begin = 0; begin < flat.numel(); begin += step) {
    const Tensor piece = slice(flat, 0, begin, begin + step);
    from_blob(buffer.data(), piece.shape(), {.dtype = piece.dtype()}).copy_(piece);
    file.write({reinterpret_cast<const char*>(buffer.data()), piece.nbytes()});
  }
}

std::string header_text(const Json& header) try {
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');
  check(text.size() <= max_json_bytes, "save_safetensors: the header is over the limit of ",
        format_bytes(max_json_bytes));
  return text;
} catch (const Json::type_error&) {
  fail("save_safetensors: expected names and metadata in UTF-8");
}

}  // namespace

StoredStateDict open_safetensors(const Path& path) {
  if (std::error_code error; !is_directory(path, error))
    return path.extension() == ".json" ? open_shards(path) : open_file(path);
  const FolderReading reading(path);
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (is_present(latest(path, name))) return open_safetensors(latest(path, name));
  }
  fail(path,
       " holds no model.safetensors and no model.safetensors.index.json; weights in other formats are not "
       "read");
}

StateDict load_safetensors(const Path& path) {
  StateDict state;
  for (const auto& [name, stored] : open_safetensors(path)) state.emplace(name, stored.read());
  return state;
}

Metadata safetensors_metadata(const Path& file) { return read_header(File::open(file)).metadata; }

void save_safetensors(const Path& path, const StoredStateDict& state, Metadata metadata) {
  check(!state.contains(metadata_key), "save_safetensors: the name ", metadata_key, " is reserved");
  metadata.try_emplace("format", "pt");
  // With the widest types first, every tensor is aligned for readers that map the file.
  std::vector<const StoredStateDict::value_type*> order;
  for (const auto& entry : state) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* entry) { return size_of(entry->second.dtype); });

  Json header{{metadata_key, metadata}};
  std::uint64_t end = 0;
  for (const auto* entry : order) {
    const auto& [shape, dtype, read] = entry->second;
    const std::uint64_t begin = std::exchange(end, end + shape.numel() * size_of(dtype));
    header[entry->first] = {{"dtype", dtype_names.at(static_cast<std::size_t>(dtype))},
                            {"shape", std::vector(shape.begin(), shape.end())},
                            {"data_offsets", {begin, end}}};
  }
  const std::string text = header_text(header);

  replace_file(path, [&](const File& file) {
    const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{text.size()});
    file.write(std::string(length.begin(), length.end()) + text);
    for (const auto* entry : order) {
      const Tensor values = entry->second.read().detach().contiguous();
      check(values.shape() == entry->second.shape && values.dtype() == entry->second.dtype,
            "save_safetensors: '", entry->first, "' is not of the shape and type that it declares");
      write_values(file, values);
    }
  });
}

}  // namespace halftape::io
