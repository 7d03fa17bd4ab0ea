#include "models/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "models/families.h"

namespace halftape::train {
namespace {

using config::Config;
using Scaling = RopeConfig::Scaling;

/// In the order of `Scaling`.
constexpr std::array<std::string_view, 4> scaling_names{"default", "linear", "llama3", "yarn"};
constexpr double whole_turn = 2 * std::numbers::pi;

double positive_at(const Config& part) {
  const auto value = part.as<double>();
  if (!(value > 0 && std::isfinite(value))) refuse_at(part, "expected a positive number, got ", value);
  return value;
}

double positive_or(const Config& section, const char* key, double fallback) {
  return section[key].is_null() ? fallback : positive_at(section[key]);
}

Scaling scaling_of(const Config& section) {
  const char* key = section.contains("rope_type") ? "rope_type" : "type";
  const auto name = section.get<std::string>(key, "default");
  const auto* found = std::ranges::find(scaling_names, name);
  if (found == scaling_names.end())
    refuse_at(section[key], "expected default, linear, llama3 or yarn, got '", name, "'");
  return static_cast<Scaling>(found - scaling_names.begin());
}

void read_yarn(const Config& section, std::int64_t max_length, RopeConfig& rope) {
  rope.factor = positive_or(section, "factor",
                            static_cast<double>(max_length) / static_cast<double>(rope.original_length));
  rope.slow_turns = positive_or(section, "beta_slow", 1);
  rope.fast_turns = positive_or(section, "beta_fast", 32);
  rope.truncate = section.get("truncate", true);
  const auto sharpening = [&](double weight) {
    return 0.1 * weight * std::log(std::max(rope.factor, 1.0)) + 1;
  };
  const double above = section.get("mscale", 0.0);
  const double below = section.get("mscale_all_dim", 0.0);
  rope.attention_factor =
      positive_or(section, "attention_factor",
                  above != 0 && below != 0 ? sharpening(above) / sharpening(below) : sharpening(1));
}

/// How much of pair i's frequency is divided by the factor, from 0 to 1.
double stretched_share(const RopeConfig& rope, double i, double frequency, double head_size) {
  const auto length = static_cast<double>(rope.original_length);
  if (rope.scaling == Scaling::llama3) {
    const double turns = length * frequency / whole_turn;
    return std::clamp((rope.fast_turns - turns) / (rope.fast_turns - rope.slow_turns), 0.0, 1.0);
  }
  if (rope.scaling != Scaling::yarn) return rope.scaling == Scaling::linear ? 1 : 0;
  const auto pair_that_turns = [&](double times) {
    return head_size * std::log(length / (whole_turn * times)) / (2 * std::log(rope.base));
  };
  const double fast = pair_that_turns(rope.fast_turns);
  const double slow = pair_that_turns(rope.slow_turns);
  const double first = std::max(rope.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(rope.truncate ? std::ceil(slow) : slow, head_size - 1);
  return std::clamp((i - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
}

}  // namespace

RopeConfig read_rope(const Config& json, std::int64_t max_length) {
  // People add `rope_scaling` to a file that has `rope_parameters`, as model cards tell them to.
  const auto newer = json.get<Config>("rope_parameters", {});
  const Config section = json.get("rope_scaling", newer);
  for (const Config& settings : {newer, section}) {
    if (!settings.is_map()) refuse_at(settings, "expected keys and values");
    for (const Config& value : settings.values()) {
      if (value.is_map()) refuse_at(value, "settings for each kind of layer are not supported");
    }
  }
  for (const Config& settings : {json, section}) require_setting(settings, "partial_rotary_factor", 1.0);
  require_setting(json, "rope_interleaved", false);

  RopeConfig rope{.scaling = scaling_of(section)};
  for (const Config& settings : {json, newer, section})
    rope.base = positive_or(settings, "rope_theta", rope.base);
  if (rope.scaling == Scaling::none) return rope;
  constexpr const char* length_key = "original_max_position_embeddings";
  rope.original_length = json.get(length_key, section.get(length_key, max_length));
  if (rope.original_length <= 0) refuse_at(section, "expected a positive ", length_key);
  if (rope.scaling == Scaling::yarn) {
    read_yarn(section, max_length, rope);
    return rope;
  }
  rope.factor = positive_at(section["factor"]);
  if (rope.scaling == Scaling::llama3) {
    rope.slow_turns = positive_at(section["low_freq_factor"]);
    rope.fast_turns = positive_at(section["high_freq_factor"]);
    if (rope.fast_turns <= rope.slow_turns)
      refuse_at(section["high_freq_factor"], "expected more than low_freq_factor");
  }
  return rope;
}

void write_rope(const RopeConfig& rope, io::Json& json) {
  json.erase("rope_parameters");
  json["rope_theta"] = rope.base;
  io::Json& section = json["rope_scaling"] = nullptr;
  if (rope.scaling == Scaling::none) return;
  section = {{"rope_type", scaling_names.at(static_cast<std::size_t>(rope.scaling))},
             {"factor", rope.factor}};
  if (rope.scaling == Scaling::linear) return;
  section["original_max_position_embeddings"] = rope.original_length;
  if (rope.scaling == Scaling::llama3) {
    section.update({{"low_freq_factor", rope.slow_turns}, {"high_freq_factor", rope.fast_turns}});
  } else {
    section.update({{"beta_slow", rope.slow_turns},
                    {"beta_fast", rope.fast_turns},
                    {"truncate", rope.truncate},
                    {"attention_factor", rope.attention_factor}});
  }
}

std::vector<float> rope_frequencies(const RopeConfig& rope, std::int64_t head_size) {
  const auto size = static_cast<double>(head_size);
  std::vector<float> frequencies;
  for (std::int64_t pair = 0; pair < head_size / 2; ++pair) {
    const auto i = static_cast<double>(pair);
    const double frequency = std::pow(rope.base, -2 * i / size);
    frequencies.push_back(static_cast<float>(
        std::lerp(frequency, frequency / rope.factor, stretched_share(rope, i, frequency, size))));
  }
  return frequencies;
}

}  // namespace halftape::train
