#include "dist/roll_call.h"

#include <halftape/dry_run.h>
#include <halftape/factories.h>

#include <algorithm>
#include <array>
#include <exception>
#include <vector>

#include "core/capture.h"
#include "core/check.h"
#include "core/hash.h"
#include "core/log.h"
#include "dist/shards.h"

namespace halftape::dist {
namespace {

/// What one rank says.
struct Answer {
  enum Kind : std::int64_t { at_a_line, at_a_name, failed };

  Kind kind;
  std::uint64_t op;
  std::uint64_t site;
  std::uint64_t layout;
  /// For messages. It is cut short, and ends in a NUL.
  std::array<char, 224> text = {};

  Answer saying(std::string_view words) const {
    Answer answer = *this;
    words.copy(answer.text.data(), text.size() - 1);
    return answer;
  }
};

/// Each rank fills in its own place among zeros, so the sum holds every answer.
std::vector<Answer> gather(Group& group, const Answer& mine, Device device) {
  const Place& place = group.place();
  const Shape words{place.size, sizeof(Answer) / sizeof(std::int64_t)};
  const bool on_cpu = device.is_cpu() || group.always_takes_cpu_tensors();
  const Tensor on_gpu = on_cpu ? Tensor() : empty(words, {DType::i64, device});
  if (is_dry_run()) return {mine};

  interrupt_capture("talks to other ranks");
  // Outside the pool, so that a rank which has run out of memory can still say so.
  const auto answers = std::make_shared<std::vector<Answer>>(place.size);
  (*answers)[place.rank] = mine;
  const Tensor on_host =
      from_blob(answers->data(), words, {.dtype = DType::i64, .deleter = [answers](void*) {}});
  group.start_sum(on_cpu ? on_host : on_gpu.copy_(on_host));
  group.wait();
  if (!on_cpu) on_host.copy_(on_gpu);
  return *answers;
}

/// Ranks in two branches of an `if` are on different lines too. But a line where they have met before, or a
/// name, is one that all must be at.
bool must_be_common(const Answer& answer, const RollCalls& history) {
  return answer.kind == Answer::at_a_name || history.common_sites.contains(answer.site);
}

/// Notes in `history` if the ranks are out of step.
void compare(const std::vector<Answer>& answers, RollCalls& history) {
  const Answer& first = answers[0];
  const auto elsewhere =
      std::ranges::find_if(answers, [&](const Answer& answer) { return answer.site != first.site; });
  if (elsewhere == answers.end()) {
    history.common_sites.insert(first.site);
    return;
  }
  if (const auto failure = std::ranges::find(answers, Answer::failed, &Answer::kind);
      failure != answers.end()) {
    history.breakdown = concat("rank ", failure - answers.begin(), " failed: ", failure->text.data());
    return;
  }
  const std::string places = concat("rank 0 is in ", first.text.data(), ", but rank ",
                                    elsewhere - answers.begin(), " is in ", elsewhere->text.data());
  const auto is_astray = [&](const Answer& answer) {
    return answer.op != first.op || answer.layout != first.layout || must_be_common(answer, history);
  };
  if (std::ranges::any_of(answers, is_astray))
    history.breakdown = places + "; every rank must make the same calls, as many times";
  else if (!std::exchange(history.warned_of_sites, true))
    write_log(LogLevel::warning, places + "; if the two belong together, give both the same name");
}

std::ptrdiff_t count_other_layouts(const std::vector<Answer>& answers) {
  return std::ranges::count_if(answers,
                               [&](const Answer& answer) { return answer.layout != answers[0].layout; });
}

std::string describe(const Collective& collective) {
  const auto& [text, line] = collective.site;
  if (line == 0) return text.empty() ? std::string(collective.op) : concat(collective.op, " of ", text);
  return concat(collective.op, " at ", text.substr(text.rfind('/') + 1), ':', line);
}

std::string current_error() try { throw; } catch (const std::exception& error) {
  return error.what();
} catch (...) {
  return "an exception of an unknown type";
}

}  // namespace

void roll_call(Group& group, const Collective& collective) {
  if (group.place().size == 1) return;
  RollCalls& history = group.roll_calls();
  const auto require_in_step = [&] {
    check(history.breakdown.empty(), collective.op, ": the ranks are out of step: ", history.breakdown);
  };
  require_in_step();
  const auto& [text, line] = collective.site;
  const Answer mine{line == 0 ? Answer::at_a_name : Answer::at_a_line, hash_of(collective.op),
                    hash_all(collective.op, text, line), collective.layout};
  const std::vector<Answer> answers = gather(group, mine.saying(describe(collective)), collective.device);
  if (is_dry_run()) return;
  compare(answers, history);
  require_in_step();
  const std::ptrdiff_t others = count_other_layouts(answers);
  check(others == 0, collective.op, ": the tensors on ", others, " of ", answers.size(),
        " ranks differ from rank 0's in number, shape or type");
}

void report_failure(Group& group, Device device) noexcept try {
  RollCalls& history = group.roll_calls();
  if (group.place().size == 1 || is_dry_run() || !history.breakdown.empty()) return;
  if (!group.shards().storages.empty()) {
    // The others are in a gather, not a roll call. They learn of the failure when this rank leaves.
    history.breakdown = concat("rank ", group.place().rank, " failed among shards: ", current_error());
    return;
  }
  // If every rank has failed here, they are still in step.
  compare(gather(group, Answer{Answer::failed, 0, 0, 0}.saying(current_error()), device), history);
} catch (...) {
  // The first error is the one to throw. An engine that cannot carry this one is failing on the others too.
}

}  // namespace halftape::dist
