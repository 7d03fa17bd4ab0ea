#include <halftape/io/safetensors.h>

#include <nlohmann/json.hpp>

#include "fuzz/targets.h"
#include "support/resources.h"

// The input is a header, `|` and the data, to which the header's length is added so that mutations need not
// keep it right. Without a `|` it is the whole file. After `\n===\n` may come an index, whose shard `a` is
// that file.

namespace halftape::fuzz {
namespace {

std::string with_header_length(std::string_view input) {
  const auto [header, data] = cut_at(input, "|");
  if (header.size() == input.size()) return std::string(input);
  return bytes_of<std::uint64_t>({header.size()}).append(header).append(data);
}

std::string_view bytes_in(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data_ptr()), tensor.nbytes()};
}

bool is_same_tensor(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype() && bytes_in(a) == bytes_in(b);
}

/// Reads the file as the format's specification says to.
void check_against_file(const StateDict& state, const io::Metadata& metadata, std::string_view file) {
  static const std::map<std::string, DType> dtypes{
      {"BOOL", DType::boolean}, {"U8", DType::u8},     {"I32", DType::i32}, {"I64", DType::i64},
      {"F16", DType::f16},      {"BF16", DType::bf16}, {"F32", DType::f32}, {"F64", DType::f64}};
  std::uint64_t length = 0;
  file.copy(reinterpret_cast<char*>(&length), sizeof length);
  const std::string_view data = file.substr(sizeof length).substr(length);
  nlohmann::json header = nlohmann::json::parse(file.substr(sizeof length, length));
  require(header["__metadata__"].is_null() ? metadata.empty()
                                           : header["__metadata__"] == nlohmann::json(metadata),
          "the metadata is the header's");
  require(header.size() == state.size() + 1, "each entry gives a tensor");

  std::vector<int> uses(data.size());
  for (const auto& [name, tensor] : state) {
    const nlohmann::json& entry = header.at(name);
    require(entry.at("shape") == std::vector(tensor.shape().begin(), tensor.shape().end()) &&
                dtypes.at(entry.at("dtype")) == tensor.dtype(),
            "the shape and type are the header's");
    const std::size_t begin = entry.at("data_offsets").at(0);
    const std::size_t end = entry.at("data_offsets").at(1);
    require(bytes_in(tensor) == data.substr(begin, end - begin), "the bytes are those at the offsets");
    for (std::size_t i = begin; i < end; ++i) ++uses.at(i);
  }
  require(uses == std::vector(data.size(), 1), "each byte belongs to one tensor");
}

void check_saves_and_loads(const StateDict& state, io::Metadata metadata, const std::string& path) {
  io::save_safetensors(path, state, metadata);
  metadata.try_emplace("format", "pt");
  check_against_file(state, metadata, contents_of(path));
  check_against_file(io::load_safetensors(path), metadata, contents_of(path));
}

bool check_index(std::string_view index, const StateDict& shard, const ScratchFolder& folder) {
  const std::string path = folder.write("index.json", std::string(index));
  const std::optional<StateDict> state = unless_refused([&] { return io::load_safetensors(path); });
  if (!state) return false;
  const nlohmann::json weight_map = nlohmann::json::parse(index).at("weight_map");
  require(weight_map.size() == state->size(), "an index gives what it lists");
  for (const auto& [name, tensor] : *state) {
    require(weight_map.at(name) == "a" || weight_map.at(name) == "b", "it lists only files that exist");
    require(is_same_tensor(tensor, shard.at(name)), "a shard's tensor is unchanged");
  }
  return true;
}

}  // namespace

bool try_safetensors(std::string_view input) {
  static const ScratchFolder folder;
  const auto [shard, index] = cut_at(input, "\n===\n");
  const std::string file = with_header_length(shard);
  const std::string path = folder.write("a", file);
  if (!is_accepted([&] { io::open_safetensors(path); })) return false;
  // Once the layout has passed, nothing may be refused.
  const StateDict state = io::load_safetensors(path);
  const io::Metadata metadata = io::safetensors_metadata(path);
  check_against_file(state, metadata, file);
  check_saves_and_loads(state, metadata, folder / "b");
  return index.empty() || check_index(index, state, folder);
}

}  // namespace halftape::fuzz
