#pragma once

#include <halftape/train/tokenizer.h>

#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "support/resources.h"

namespace halftape::train {

/// A fixture with a JSON merge patch.
inline Tokenizer patched_tokenizer(const std::string& patch, const std::string& base = "byte_level.json") {
  nlohmann::json json = nlohmann::json::parse(contents_of(fixtures / "tokenizers" / base));
  json.merge_patch(nlohmann::json::parse(patch));
  return Tokenizer::from_json(json.dump());
}

/// A kind of tokenizer, and what the reference gives with it.
struct TokenizerKind {
  struct Case {
    /// Absent for tokens that were drawn at random.
    std::optional<std::string> text;
    Tokens tokens;
    std::string decoded;
  };

  std::string name;
  Tokenizer tokenizer;
  std::vector<Case> cases;
};

/// All kinds, or with a name just that one.
inline std::vector<TokenizerKind> tokenizer_kinds(const std::string& name = "") {
  std::vector<TokenizerKind> kinds;
  std::istringstream lines(contents_of(fixtures / "tokenizers/kinds.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(R"({"kind":")" + name)) continue;
    const nlohmann::json kind = nlohmann::json::parse(line);
    kinds.push_back({kind["kind"], patched_tokenizer(kind["patch"].dump(), kind["base"]), {}});
    for (const nlohmann::json& given : kind["cases"]) {
      const auto text =
          given.contains("text") ? std::optional(given["text"].get<std::string>()) : std::nullopt;
      kinds.back().cases.push_back({text, given["tokens"], given["decoded"]});
    }
  }
  return kinds;
}

inline Tokenizer tokenizer_of_kind(const std::string& name) { return tokenizer_kinds(name).at(0).tokenizer; }

/// A pre-tokeniser of one `Split`, with the byte-level step after it.
inline Tokenizer tokenizer_splitting_on(const std::string& regex) {
  return patched_tokenizer(R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex": )" +
                           nlohmann::json(regex).dump() + R"(}},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}})");
}

}  // namespace halftape::train
