#include "cli/default_text.h"

#include <fmt/core.h>

#include <array>
#include <random>

namespace halftape::cli {

std::string default_text() {
  constexpr std::array days{"Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"};
  constexpr std::array kinds{"old", "small", "hungry", "quiet", "brave"};
  constexpr std::array journeys{"fox ran",     "owl flew",    "duck swam",
                                "frog hopped", "bear walked", "snail crept"};
  constexpr std::array places{"river", "garden", "bridge", "mill", "forest", "pond"};
  constexpr std::array deeds{"found", "ate", "counted", "hid"};
  constexpr std::array counts{"two", "three", "four", "five", "six"};
  constexpr std::array things{"apples", "plums", "nuts", "berries", "seeds"};

  // The standard fixes this engine's numbers, though not those of its distributions.
  std::minstd_rand engine;
  std::string text;
  const auto add_one_of = [&](const char* before, const auto& words) {
    text += fmt::format("{}{}", before, words[engine() % words.size()]);
  };
  for (std::size_t day = 0; day < 4000; ++day) {
    text += fmt::format("On {}", days[day % days.size()]);
    add_one_of(" the ", kinds);
    add_one_of(" ", journeys);
    add_one_of(" to the ", places);
    add_one_of(" and ", deeds);
    add_one_of(" ", counts);
    add_one_of(" ", things);
    text += ".\n";
  }
  return text;
}

}  // namespace halftape::cli
