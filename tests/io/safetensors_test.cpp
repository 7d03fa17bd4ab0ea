#include <halftape/io/safetensors.h>

#include <nlohmann/json.hpp>

#include "support/resources.h"
#include "support/tensors.h"

namespace halftape::io {
namespace {

using ::testing::Key;

std::string file_of(const std::string& header, const std::string& data = "") {
  return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" +
         offsets + "]}";
}

TEST(Safetensors, ReadsEveryValidLayout) {
  const ScratchFolder folder;
  const std::string entries = entry("odd", "F32", "2", "1,9") + ',' + entry("empty", "F16", "0,3", "1,1") +
                              ',' + entry("scalar", "U8", "", "0,1");
  for (const char* start : {"{", R"({"__metadata__":null,)", R"({"__metadata__":{"a":"b"},)"}) {
    const StateDict state = load_safetensors(
        folder.write("a", file_of(start + entries + '}', "\x07" + bytes_of<float>({1.5, -2}))));
    EXPECT_THAT(values_of(state.at("odd")), ElementsAre(1.5, -2));
    EXPECT_EQ(state.at("empty").shape(), (Shape{0, 3}));
    EXPECT_EQ(state.at("scalar").shape(), Shape{});
    EXPECT_EQ(state.at("scalar").item<int>(), 7);
  }
  EXPECT_EQ(safetensors_metadata(folder / "a").at("a"), "b");
}

TEST(Safetensors, ADamagedFileIsNamed) {
  const ScratchFolder folder;
  const auto two = [](const std::string& offsets) {
    return '{' + entry("a", "U8", "2", "0,2") + ',' + entry("b", "U8", "2", offsets) + '}';
  };
  const auto one = [](const char* dtype, const char* shape, const char* offsets) {
    return file_of('{' + entry("a", dtype, shape, offsets) + '}', "1234");
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {file_of(two("3,5"), "12345"), "gap"},
      {file_of(two("1,3"), "123"), "overlaps"},
      {file_of(two("2,4"), "12345"), "1 bytes follow"},
      {one("F32", "2", "0,4"), "4 bytes do not match f32 [2]"},
      {one("F32", "-1", "0,4"), "list of sizes"},
      {one("F32", "1.0", "0,4"), "list of sizes"},
      {one("F32", "1", "4,0"), "data_offsets"},
      {one("F32", "1", "0,18446744073709551615"), "list of sizes"},
      {one("F32", "4294967296,4294967296", "0,0"), "'a'"},
      {one("F32", "1,1,1,1,1,1,1,1,1", "0,4"), "'a'"},
      {one("F8_E4M3", "4", "0,4"), "no type for \"F8_E4M3\""},
      {file_of('{' + entry("a", "U8", "0", "0,0") + ',' + entry("a", "U8", "0", "0,0") + '}'), "given twice"},
      {file_of(R"({"a":1})"), "no dtype"},
      {file_of(R"({"__metadata__":{"a":1}})"), "map of strings"},
      {file_of("[]"), "expected a JSON object"},
      {file_of(std::string(100000, '[')), "nests more than 32"},
      {bytes_of<std::uint64_t>({16 * MiB + 1}), "limit of 16.0 MiB"},
      {"version https://git-lfs.github.com/spec/v1\n", "not a safetensors file"}};
  for (const auto& damaged : cases) {
    EXPECT_THAT(error_of([&] { open_safetensors(folder.write("bad.safetensors", damaged.first)); }),
                AllOf(HasSubstr("bad.safetensors"), HasSubstr(damaged.second)));
  }
  const std::string whole = file_of(two("2,4"), "1234");
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_ERROR(open_safetensors(folder.write("cut", whole.substr(0, size))), "cut\" is cut off");
}

HT_DEVICE_SUITE(SafetensorsOn);

TEST_P(SafetensorsOn, WritesWhatTheFormatSpecifies) {
  const ScratchFolder folder;
  save_safetensors(folder / "a",
                   StateDict{{"a", data({1, -2, 3}, DType::bf16)},
                             {"scalar", sum(parameter({7}))},
                             {"view", transpose(reshape(data({1, 2, 3, 4, 5, 6}), {2, 3}), 0, 1)}});
  const std::string data =
      bytes_of<float>({7, 1, 4, 2, 5, 3, 6}) + bytes_of<std::uint16_t>({0x3F80, 0xC000, 0x4040});
  const std::string bytes = folder.read("a");
  const std::string header = bytes.substr(8, bytes.size() - 8 - data.size());
  EXPECT_EQ(bytes, file_of(header, data));
  EXPECT_EQ(header.size() % 8, 0U);
  EXPECT_EQ(header[header.find_last_not_of(' ')], '}');
  EXPECT_EQ(nlohmann::json::parse(header),
            nlohmann::json::parse(R"({"__metadata__":{"format":"pt"},)" + entry("scalar", "F32", "", "0,4") +
                                  ',' + entry("view", "F32", "3,2", "4,28") + ',' +
                                  entry("a", "BF16", "3", "28,34") + '}'));
}

TEST(Safetensors, OnlyTheWeightMapDecides) {
  const ScratchFolder folder;
  save_safetensors(folder / "1.safetensors",
                   StateDict{{"weight", ones({1, 2})}, {"bias", ones({1})}, {"old", ones({1})}});
  save_safetensors(folder / "2.safetensors", StateDict{{"bias", full({1}, 2.0)}});
  folder.write("3.safetensors", "stray");
  const auto open_with_bias_in = [&](const std::string& shard) {
    folder.write("model.safetensors.index.json",
                 "\xEF\xBB\xBF{\r\n\"weight_map\":{\"weight\":\"1.safetensors\"," + shard + "}}");
    return open_safetensors(folder.path());
  };
  nn::Linear model(2, 1);
  const StateDict before = snapshot_of(model.state_dict());
  EXPECT_ERROR(model.load_state_dict(open_with_bias_in(R"("bias":"4.safetensors")")),
               "4.safetensors\": No such file");
  EXPECT_ERROR(model.load_state_dict(open_with_bias_in(R"("old":"2.safetensors")")),
               "puts 'old' in \"2.safetensors\"");
  EXPECT_ERROR(model.load_state_dict(open_with_bias_in(R"("bias":"../2.safetensors")")), "beside the index");
  EXPECT_TRUE(same_state(model.state_dict(), before));
  model.load_state_dict(open_with_bias_in(R"("bias":"2.safetensors")"));
  EXPECT_EQ(model(ones({2})).item<float>(), 4);
}

TEST(Safetensors, ALoadHoldsAPieceOfOneTensorAtATime) {
  const ScratchFolder folder;
  nn::Sequential model;
  for (int i = 0; i < 4; ++i) model.push_back(nn::Linear(512, 512));
  save_safetensors(folder / "a", model.state_dict());
  const StateDict saved = snapshot_of(model.state_dict());
  for (const Tensor& parameter : model.parameters()) parameter.detach().zero_();
  reset_peak_memory(Device::cpu());
  model.load_state_dict(open_safetensors(folder / "a"));
  EXPECT_LE(memory_stats(Device::cpu()).peak_bytes - memory_stats(Device::cpu()).live_bytes, MiB / 8);
  EXPECT_TRUE(same_state(model.state_dict(), saved));
}

TEST(Safetensors, ALoadTakesTheValuesOfAReplacedReader) {
  const ScratchFolder folder;
  nn::Linear model(ones({300, 300}));
  save_safetensors(folder / "a", model.state_dict());
  StoredStateDict stored = open_safetensors(folder / "a");
  stored.at("weight").read = [read = stored.at("weight").read] { return read() * 2; };
  model.load_state_dict(stored);
  EXPECT_THAT(values_of(model.weight()), Each(2));
}

TEST(Safetensors, AFailedSaveLeavesTheOldFile) {
  const ScratchFolder folder;
  save_safetensors(folder / "a", StateDict{{"old", ones({1})}});
  StoredStateDict failing(StateDict{{"a", ones({1})}});
  failing["b"] = {{1}, DType::f32, []() -> Tensor { throw Error("lost the device"); }};
  EXPECT_ERROR(save_safetensors(folder / "a", failing), "lost the device");
  EXPECT_ERROR(save_safetensors(folder / "a", StateDict{{"\xFF", ones({1})}}), "UTF-8");
  EXPECT_THAT(load_safetensors(folder / "a"), ElementsAre(Key("old")));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace halftape::io
