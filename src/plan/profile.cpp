#include "plan/profile.h"

#include <algorithm>

#include "core/check.h"
#include "plan/dry_run.h"

namespace halftape {
namespace {

/// A stretch of a step, by its live bytes and work.
struct Stretch {
  bool seen = false;
  std::int64_t at_start = 0;
  std::int64_t peak = 0;
  Work work = {};
};

/// One run of the chain, forward and back. The lists of forwards and inputs have the head at their ends.
struct Pass {
  std::vector<Stretch> forward;
  std::vector<Stretch> backward;
  std::vector<std::int64_t> inputs = {};
  /// The sequence number of each block's first node.
  std::vector<std::uint64_t> first_nodes = {};

  /// What the blocks before this one keep.
  std::int64_t kept_before(std::size_t block) const { return around(block) - around(0); }
  std::int64_t around(std::size_t block) const { return forward[block].at_start - inputs[block]; }
};

/// Cuts the last step into the stretches of each block, and the rest.
class ChainWatcher final : public DryObserver {
 public:
  ChainWatcher(const nn::Sequential& chain, Device device) : chain_(chain), device_(device) {}

  void on_step() override {
    passes.clear();
    calls.clear();
    outside = {};
    live_ = static_cast<std::int64_t>(memory_stats(device_).live_bytes);
    enter(outside);
  }

  void on_memory(Device device, MemoryCategory, std::int64_t change, const void*) override {
    if (device != device_) return;
    live_ += change;
    current_->peak = std::max(current_->peak, live_);
  }

  void on_work(const Work& work) override { current_->work += work; }

  void on_block(const void* chain, std::size_t index, const Tensor& input) override {
    if (chain != static_cast<const nn::Module*>(&chain_)) return;
    if (index == 0)
      passes.push_back({std::vector<Stretch>(chain_.size() + 1), std::vector<Stretch>(chain_.size())});
    Pass& pass = passes.back();
    pass.inputs.push_back(input.device() == device_ ? array_of(input).storage().owned_bytes() : 0);
    pass.first_nodes.push_back(Node::next_sequence());
    if (passes.size() == 1)
      calls.push_back({TensorMeta::of(array_of(input)), input.requires_grad(), execution_state().autocast});
    enter(pass.forward[index]);
  }

  void on_node(std::uint64_t sequence) override {
    for (Pass& pass : passes) {
      const auto& firsts = pass.first_nodes;
      if (sequence < firsts.front()) break;
      if (sequence < firsts.back())
        return enter(pass.backward[std::ranges::upper_bound(firsts, sequence) - firsts.begin() - 1]);
    }
    // The head's nodes come after every block's, and its stretch is still open.
    if (passes.empty() || current_ != &passes.back().forward.back()) enter(outside);
  }

  void on_backward_end() override { enter(outside); }

  std::vector<Pass> passes;
  std::vector<BlockCall> calls;
  Stretch outside;

 private:
  void enter(Stretch& stretch) {
    if (!std::exchange(stretch.seen, true)) stretch.at_start = live_;
    stretch.peak = std::max(stretch.peak, live_);
    current_ = &stretch;
  }

  const nn::Sequential& chain_;
  Device device_;
  std::int64_t live_ = 0;
  Stretch* current_ = &outside;
};

void raise_to(std::int64_t& value, std::int64_t candidate) { value = std::max(value, candidate); }
std::int64_t cost_in(const Stretch& stretch, Device device) {
  return static_cast<std::int64_t>(cost_of(stretch.work, device));
}

/// Over several passes, memory is the most that any needs and costs add up.
ChainModel::Option option_in(const std::vector<Pass>& passes, std::size_t block, Device device) {
  ChainModel::Option option;
  for (const Pass& pass : passes) {
    raise_to(option.kept, pass.around(block + 1) - pass.around(block));
    raise_to(option.forward_peak, pass.forward[block].peak - pass.around(block));
    if (pass.backward[block].seen)
      raise_to(option.backward_peak, pass.backward[block].peak - pass.kept_before(block));
    option.cost += cost_in(pass.forward[block], device) + cost_in(pass.backward[block], device);
  }
  return option;
}

/// From the run in which every block is a plain checkpoint, which is what a block inside a run is like.
void note_surroundings(const ChainWatcher& watched, Device device, ChainProfile& profile) {
  ChainModel& model = profile.model;
  profile.calls = watched.calls;
  profile.passes = static_cast<int>(watched.passes.size());
  profile.floor = watched.outside.peak;
  profile.other_cost = cost_in(watched.outside, device);
  for (const Pass& pass : watched.passes) {
    raise_to(model.before, pass.around(0));
    raise_to(model.head_peak, pass.forward.back().peak - pass.kept_before(model.blocks.size()));
    profile.other_cost += cost_in(pass.forward.back(), device);
    std::int64_t waiting = 0;  // A block with no backward passes on that of the one before.
    for (std::size_t i = 0; i < model.blocks.size(); ++i) {
      ChainModel::Block& block = model.blocks[i];
      if (pass.backward[i].seen) waiting = pass.backward[i].at_start - pass.kept_before(i + 1);
      raise_to(block.waiting, waiting);
      raise_to(block.input, pass.inputs[i]);
      raise_to(block.plain_peak, pass.forward[i].peak - pass.around(i));
      block.plain_cost += cost_in(pass.forward[i], device);
    }
  }
}

std::int64_t peak_of(const ChainWatcher& watched) {
  std::int64_t peak = watched.outside.peak;
  for (const Pass& pass : watched.passes) {
    for (const Stretch& stretch : pass.forward) raise_to(peak, stretch.peak);
    for (const Stretch& stretch : pass.backward) raise_to(peak, stretch.peak);
  }
  return peak;
}

}  // namespace

ChainProfile profile_chain(const PlannedChain& chain, const Step& step, Device device, bool offload) {
  const std::size_t count = chain.blocks->size();
  check(count >= 1 && count <= max_chain_blocks, "plan: expected a chain of 1 to ", max_chain_blocks,
        " blocks, got ", count);
  ChainProfile profile;
  profile.model.blocks.resize(count);
  std::size_t rounds = 0;
  for (const auto& child : chain.blocks->named_children())
    rounds = std::max(rounds, profile.options.emplace_back(options_for(*child.second, offload)).size());

  for (std::size_t round = 0; round < rounds; ++round) {
    Plan plan;
    ChainSchedule& uniform = profile.uniform.emplace_back();
    for (const auto& options : profile.options) {
      uniform.options.push_back(round < options.size() ? static_cast<int>(round) : 0);
      plan.blocks.push_back(options[uniform.options.back()]);
    }
    const ScopedSchedule scheduled(chain, plan);
    ChainWatcher watched(*chain.blocks, device);
    try {
      observe_steps(step, 2, device, watched);  // The first may make state that stays.
    } catch (const Error& error) {
      fail("plan: with ", describe_schedule(plan).front(), ", the step fails: ", error.what());
    }
    check(!watched.passes.empty(), "plan: the step never calls the chain '", chain.name, "' as a whole");
    uniform.peak = peak_of(watched);
    for (std::size_t i = 0; i < count; ++i) {
      if (round >= profile.options[i].size()) continue;
      ChainModel::Option& option =
          profile.model.blocks[i].options.emplace_back(option_in(watched.passes, i, device));
      option.outside_runs_only = plan.blocks[i].policy.offload;
    }
    if (round == 1) note_surroundings(watched, device, profile);
  }
  return profile;
}

}  // namespace halftape
