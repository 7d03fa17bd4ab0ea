#pragma once

#include <halftape/io/safetensors.h>
#include <halftape/train/lora.h>

#include <nlohmann/json.hpp>

#include "support/resources.h"
#include "support/tensors.h"

namespace halftape::train {

/// See reference/make_language_models.py.
inline const std::filesystem::path model_fixtures = fixtures / "models";
inline constexpr std::array fixture_families{"llama", "llama_biased", "mistral", "qwen2", "qwen3", "gpt2"};

inline StateDict expected_of(const std::string& family) {
  return io::load_safetensors(model_fixtures / family / "expected.safetensors");
}

/// The rows of one of the reference's steps.
inline Batch reference_batch(const StateDict& expected, std::int64_t step, Device device = {}) {
  const Tensor rows = squeeze(slice(expected.at("rows"), 0, step, step + 1), 0).to(device);
  return {slice(rows, 1, 0, -1).contiguous(), slice(rows, 1, 1, rows.size(1)).contiguous()};
}

/// A copy of a fixture's folder, with these keys of one of its files replaced. "absent" removes a key.
inline std::string changed_copy(const ScratchFolder& scratch, const std::string& fixture, const char* file,
                                const char* changes) {
  std::filesystem::copy(
      model_fixtures / fixture, scratch / "copy",
      std::filesystem::copy_options::overwrite_existing | std::filesystem::copy_options::recursive);
  auto json = nlohmann::json::parse(contents_of(model_fixtures / fixture / file));
  const auto given = nlohmann::json::parse(changes);
  for (const auto& [key, value] : given.items()) {
    json[key] = value;
    if (value == "absent") json.erase(key);
  }
  scratch.write(std::string("copy/") + file, json.dump());
  return scratch / "copy";
}

}  // namespace halftape::train
