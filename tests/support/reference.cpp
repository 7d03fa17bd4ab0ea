#include "support/reference.h"

#include <halftape/factories.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "support/resources.h"

namespace halftape {
namespace {

using nlohmann::json;

json field(const std::string& name, const std::string& key) {
  static const auto records = [] {
    std::map<std::string, json> all;
    for (const auto& entry : std::filesystem::directory_iterator(source_dir() / "tests/reference")) {
      if (!entry.path().filename().string().starts_with("pytorch")) continue;
      std::ifstream file(entry.path());
      for (std::string line; std::getline(file, line);) {
        const json record = json::parse(line);
        all[record.at("name")] = record;
      }
    }
    return all;
  }();
  return records.at(name).value(key, json());
}

Tensor decode(const json& value) {
  if (value.is_null()) return {};
  const std::map<std::string, DType> dtypes{
      {"f64", DType::f64}, {"i64", DType::i64}, {"i32", DType::i32}, {"boolean", DType::boolean}};
  return from_vector(value.at("values").get<std::vector<double>>(),
                     value.at("shape").get<std::vector<std::int64_t>>(), {dtypes.at(value.at("dtype"))});
}

}  // namespace

Tensor Reference::tensor(const std::string& key) const { return decode(field(name_, key)); }

Tensors Reference::tensors(const std::string& key) const {
  Tensors all;
  for (const json& value : field(name_, key)) all.push_back(decode(value));
  return all;
}

std::map<std::string, Tensor> Reference::named_tensors(const std::string& key) const {
  std::map<std::string, Tensor> all;
  for (const auto& [name, value] : field(name_, key).get<json::object_t>()) all[name] = decode(value);
  return all;
}

std::map<std::string, std::string> Reference::texts(const std::string& key) const {
  return field(name_, key);
}

}  // namespace halftape
