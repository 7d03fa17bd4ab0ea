#include <algorithm>
#include <map>
#include <random>

#include "plan/links.h"
#include "support/tensors.h"

namespace halftape {
namespace {

using Runs = std::vector<CheckpointRun>;

/// A chain in the terms of Rotor's paper.
struct ChainModel {
  struct Option {
    std::int64_t kept = 0;
    std::int64_t forward_peak = 0;
    std::int64_t backward_peak = 0;
    std::int64_t cost = 0;
    bool outside_runs_only = false;
  };

  struct Block {
    std::int64_t input = 0;
    std::int64_t plain_peak = 0;
    std::int64_t plain_cost = 0;
    std::int64_t waiting = 0;
    std::vector<Option> options = {};
  };

  std::vector<Block> blocks;
  std::int64_t before = 0;
  std::int64_t head_peak = 0;
};

struct ChainSchedule {
  std::int64_t peak = 0;
  std::int64_t cost = 0;
  std::vector<int> options = {};
  Runs runs = {};
};

std::vector<Link> links_of(const ChainModel& chain) {
  std::vector<Link> links;
  for (const ChainModel::Block& block : chain.blocks) {
    const int index = static_cast<int>(links.size());
    const Footprint plain{block.input, chain.before + block.plain_peak, block.plain_peak, 0,
                          block.plain_cost};
    // A run costs one more than its forwards, and this takes that back.
    Link& link = links.emplace_back(Link{index, 1, {}, plain, 1, block.waiting});
    for (const auto& [kept, forward, backward, cost, outside] : block.options) {
      const Pick pick{index, static_cast<int>(link.moves.size())};
      link.moves.emplace_back(
          Move{0, {kept, chain.before + forward, forward, backward, cost}, {pick}, false, outside});
    }
  }
  return links;
}

std::vector<ChainSchedule> solve_chain(const ChainModel& chain, std::size_t most_links = SIZE_MAX) {
  const std::vector<Link> links = in_groups(links_of(chain), most_links);
  std::vector<Position> positions(1);
  std::vector<int> starts{0};
  for (const Link& link : links) {
    append_link(positions, link);
    starts.push_back(starts.back() + 1);
  }
  add_runs(positions, links, starts);
  append_link(positions, {.moves = {Move{.footprint = {.forward_peak = chain.head_peak}}}});

  std::vector<ChainSchedule> schedules;
  for (const Route& route : solve(positions, SIZE_MAX)) {
    ChainSchedule& schedule =
        schedules.emplace_back(ChainSchedule{route.peak, route.cost, std::vector<int>(chain.blocks.size())});
    for (const Route::Leg& leg : route.legs) {
      for (const auto [block, option, steps] : positions[leg.from].moves[leg.move].picks) {
        if (steps == 0) schedule.options[block] = option;
        if (steps > 0)
          schedule.runs.push_back({static_cast<std::size_t>(block), static_cast<std::size_t>(block + steps)});
      }
    }
  }
  return schedules;
}

/// Walks a schedule as the tape would, with no recurrence: forward over the span, then back, replaying each
/// run.
struct Walk {
  Walk(const ChainModel& model, const std::vector<int>& choices, Runs nested)
      : chain(model), options(choices), runs(std::move(nested)) {
    go(0, chain.blocks.size(), 0, true);
  }

  void go(std::size_t begin, std::size_t end, std::int64_t held, bool outermost) {
    const std::int64_t around = outermost ? chain.before : chain.blocks[end - 1].waiting;
    for (std::size_t i = begin; i < end;) {
      std::size_t run_end = 0;
      for (const CheckpointRun run : runs) {
        if (run.begin == i && run.end <= end && (outermost || run.end < end))
          run_end = std::max(run_end, run.end);
      }
      if (run_end == 0) {
        const ChainModel::Option& option = chain.blocks[i].options[options[i]];
        peak = std::max({peak, held + around + option.forward_peak, held + option.backward_peak});
        valid &= outermost || !option.outside_runs_only;
        cost += option.cost;
        held += option.kept;
        ++i;
        continue;
      }
      for (std::size_t k = i; k < run_end; ++k) {
        peak =
            std::max(peak, held + around + chain.blocks[k].plain_peak + (k > i ? chain.blocks[i].input : 0));
        cost += chain.blocks[k].plain_cost;
      }
      ++runs_used;
      go(i, run_end, held, false);
      held += chain.blocks[i].input;
      i = run_end;
    }
    if (outermost) peak = std::max(peak, held + chain.head_peak);
  }

  const ChainModel& chain;
  const std::vector<int>& options;
  Runs runs;
  std::size_t runs_used = 0;
  bool valid = true;
  std::int64_t peak = 0;
  std::int64_t cost = 0;
};

ChainModel random_chain(std::mt19937& random, std::size_t count) {
  const auto up_to = [&](int most) { return static_cast<std::int64_t>(random() % (most + 1)); };
  ChainModel chain{.blocks = {}, .before = up_to(5), .head_peak = up_to(30)};
  while (chain.blocks.size() < count) {
    ChainModel::Block& block =
        chain.blocks.emplace_back(ChainModel::Block{up_to(6), up_to(12), 1 + up_to(9), up_to(15)});
    for (int k = 0; k < 2; ++k) {
      const std::int64_t kept = up_to(25);
      block.options.push_back({kept, up_to(25), kept + up_to(15), up_to(20), k == 1 && up_to(2) == 0});
    }
  }
  return chain;
}

/// The least cost at each peak where it falls, over every set of runs and every choice of options.
std::map<std::int64_t, std::int64_t> by_exhaustive_search(const ChainModel& chain) {
  const std::size_t count = chain.blocks.size();
  Runs possible;
  for (std::size_t begin = 0; begin < count; ++begin) {
    for (std::size_t end = begin + 1; end <= count; ++end) possible.push_back({begin, end});
  }
  std::map<std::int64_t, std::int64_t> least;
  for (unsigned set = 0; set < 1U << possible.size(); ++set) {
    Runs runs;
    for (std::size_t i = 0; i < possible.size(); ++i) {
      if ((set >> i & 1) != 0) runs.push_back(possible[i]);
    }
    for (unsigned choice = 0; choice < 1U << count; ++choice) {
      std::vector<int> options;
      for (std::size_t i = 0; i < count; ++i) options.push_back(static_cast<int>(choice >> i & 1));
      const Walk walk(chain, options, runs);
      if (walk.runs_used < runs.size()) break;  // Some of them cross.
      if (walk.valid && (!least.contains(walk.peak) || walk.cost < least[walk.peak]))
        least[walk.peak] = walk.cost;
    }
  }
  std::int64_t best = INT64_MAX;
  std::erase_if(least, [&](const auto& entry) {
    return entry.second >= std::exchange(best, std::min(best, entry.second));
  });
  return least;
}

TEST(Solver, EqualsExhaustiveSearch) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 41; ++trial) {
    const ChainModel chain = random_chain(random, trial < 40 ? 1 + trial % 4 : 5);
    std::map<std::int64_t, std::int64_t> solved;
    for (const ChainSchedule& schedule : solve_chain(chain)) {
      const Walk walk(chain, schedule.options, schedule.runs);
      EXPECT_TRUE(walk.valid && walk.runs_used == schedule.runs.size());
      EXPECT_EQ(std::pair(walk.peak, walk.cost), std::pair(schedule.peak, schedule.cost));
      solved[schedule.peak] = schedule.cost;
    }
    EXPECT_EQ(solved, by_exhaustive_search(chain)) << "trial " << trial;
  }
}

std::int64_t binomial(std::int64_t n, std::int64_t k) { return k == 0 ? 1 : binomial(n - 1, k - 1) * n / k; }

// Griewank and Walther, Algorithm 799: with c checkpoints, l steps take r l - C(c + r, c + 1) plain forwards,
// where r is the least with C(c + r, c) >= l.
std::int64_t by_revolve(std::int64_t steps, std::int64_t checkpoints) {
  std::int64_t repeats = 1;
  while (binomial(checkpoints + repeats, checkpoints) < steps) ++repeats;
  return repeats * steps - binomial(checkpoints + repeats, checkpoints + 1);
}

constexpr std::int64_t one_tape = 1000;  // So large that only one step's fits.

ChainModel uniform_chain(std::int64_t steps) {
  return {std::vector(
      steps, ChainModel::Block{
                 .input = 1, .plain_cost = 1, .options = {{.kept = one_tape, .backward_peak = one_tape}}})};
}

std::int64_t cost_within(const std::vector<ChainSchedule>& curve, std::int64_t checkpoints) {
  const auto best =
      std::ranges::find_if(curve, [&](const auto& point) { return point.peak <= one_tape + checkpoints; });
  return best != curve.end() ? best->cost : INT64_MAX;
}

TEST(Solver, EqualsRevolveOnUniformChains) {
  for (const std::int64_t steps : {2, 3, 7, 10, 20, 45}) {
    const std::vector<ChainSchedule> curve = solve_chain(uniform_chain(steps));
    for (std::int64_t checkpoints = 1; checkpoints < std::min<std::int64_t>(steps, 9); ++checkpoints)
      EXPECT_EQ(cost_within(curve, checkpoints), by_revolve(steps, checkpoints))
          << steps << ' ' << checkpoints;
  }
}

TEST(Solver, AlikeStepsAreSolvedOnceAndStillEqualRevolve) {
  const ChainModel chain = uniform_chain(45);
  std::vector<ChainSchedule> curve;
  for (const Move& move : across_alike(links_of(chain)))
    curve.push_back({move.footprint.backward_peak, move.footprint.cost});
  for (std::int64_t checkpoints = 1; checkpoints < 9; ++checkpoints)
    EXPECT_EQ(cost_within(curve, checkpoints), by_revolve(45, checkpoints)) << checkpoints;
}

TEST(Solver, GroupsGiveSchedulesThatTakeWhatTheyClaim) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 10; ++trial) {
    const ChainModel chain = trial == 0 ? uniform_chain(100) : random_chain(random, 20 + trial);
    for (const ChainSchedule& schedule : solve_chain(chain, 8)) {
      const Walk walk(chain, schedule.options, schedule.runs);
      EXPECT_TRUE(walk.valid && walk.runs_used == schedule.runs.size());
      EXPECT_EQ(walk.cost, schedule.cost);
      EXPECT_LE(walk.peak, schedule.peak);
    }
  }
}

}  // namespace
}  // namespace halftape
