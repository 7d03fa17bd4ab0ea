#pragma once

#include <halftape/config/config.h>
#include <halftape/train/gpt.h>

#include <array>
#include <memory>
#include <string_view>

#include "config/refuse.h"

namespace halftape::train {

/// Each builds the model that a config.json describes. A setting that it cannot honour is refused by name.
std::shared_ptr<LanguageModel> make_gpt2(const config::Config& json, const ModelOptions& options);
std::shared_ptr<LanguageModel> make_llama(const config::Config& json, const ModelOptions& options);

struct Family {
  std::string_view model_type;
  decltype(&make_gpt2) make;
};

inline constexpr std::array families{Family{"gpt2", make_gpt2}, Family{"llama", make_llama},
                                     Family{"mistral", make_llama}, Family{"qwen2", make_llama},
                                     Family{"qwen3", make_llama}};

/// Refuses a `key` that is given with another value than `supported`.
template <class T>
void require_setting(const config::Config& json, const char* key, T supported) {
  if (json.get(key, supported) != supported)
    refuse_at(json[key], "only ", std::boolalpha, supported, " is supported");
}

}  // namespace halftape::train
