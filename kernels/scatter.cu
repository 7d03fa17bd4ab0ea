#include <bit>

#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

// Adds in a fixed order, and in time that does not depend on how often a target repeats. The items are taken
// sorted by target, in chunks. A target whose items start inside a chunk does so in only one, so that chunk
// adds their sum to the table. The sum that a chunk starts with is carried instead, and the carries are the
// items of the next level. A level with no carries has one chunk, or targets that are all different.

namespace halftape::kernels {
namespace {

struct ScatterLevel {
  constexpr std::int64_t chunks() const { return ceil_div(length, ScatterSpec::chunk); }

  std::int64_t length = 0;
  /// How many of the spec's items lie between two of this level's.
  std::int64_t spacing = 1;
  Buffer sums = {};     ///< [length, places, run]. The first level has the spec's items instead.
  Buffer carries = {};  ///< [chunks, places, run]
};

/// A `team` of lanes takes a strip of one chunk's runs. They fetch its indices together, and pass them round.
template <class T>
__global__ void scatter_chunks(const __grid_constant__ ScatterSpec spec, const ScatterLevel level, int team,
                               std::int64_t strips, BadIndex* bad_index) {
  const std::int64_t tasks = level.chunks() * spec.places * strips;
  const int teams = warp_size / team;
  const int member = lane() % team;
  for (std::int64_t first = warp_index() * teams; first < tasks; first += warp_count() * teams) {
    const std::int64_t task = std::min(first + lane() / team, tasks - 1);
    const std::int64_t place = task / strips % spec.places;
    const std::int64_t chunk = task / strips / spec.places;
    const std::int64_t column = (task % strips * team + member) * 4;
    const std::int64_t count = spec.run.size - column;
    const std::int64_t end = first + lane() / team < tasks ? level.length : 0;
    const IndexedSpec::Offsets at = spec.locate(place).moved(spec.run.stride, column);
    const auto in_level = [&](std::int64_t i) { return (i * spec.places + place) * spec.run.size + column; };

    std::int64_t held = -1;
    bool is_carry = static_cast<bool>(level.carries);
    Pack<4, T> sums{};
    const auto put_down = [&] {
      if (held < 0) return;
      store(sums, is_carry ? level.carries : spec.table,
            is_carry ? in_level(chunk) : at.table + held * spec.step, count,
            is_carry ? 1 : spec.run.stride.table);
      is_carry = false;
    };

    for (int step = 0; step < ScatterSpec::chunk && step < level.length; step += team) {
      const std::int64_t i = chunk * ScatterSpec::chunk + step + member;
      std::int64_t own_target = -1;
      std::int64_t own_position = i;
      if (i < end) {
        const std::int64_t stride = spec.along.stride.index;
        const std::int64_t position =
            spec.order ? spec.order.as<std::int64_t>()[at.index + i * level.spacing * stride] : i;
        const std::int64_t target = spec.index.as<std::int64_t>()[at.index + position * stride];
        if (spec.holds(target))
          own_target = target;
        else
          report(bad_index, spec.op, target, spec.limit);
        if (!level.sums) own_position = position;
      }
#pragma unroll 1
      for (int source = lane() - member; source < lane() - member + team; ++source) {
        const std::int64_t target = __shfl_sync(all_lanes, own_target, source);
        const std::int64_t position = __shfl_sync(all_lanes, own_position, source);
        if (target < 0 || count <= 0) continue;
        const auto item =
            load<4, T>(level.sums ? level.sums : spec.items,
                       level.sums ? in_level(position) : at.item + position * spec.along.stride.item, count,
                       0, level.sums ? 1 : spec.run.stride.item);
        if (target != held) {
          put_down();
          held = target;
          sums = load<4, T>(spec.table, at.table + held * spec.step, is_carry ? 0 : count, 0,
                            spec.run.stride.table);
        }
        sums = make_pack<4>([&](int j) { return Sum()(sums[j], item[j]); });
      }
    }
    put_down();
  }
}

}  // namespace

void launch(const Queue& queue, const ScatterSpec& spec) {
  const std::int64_t packs = ceil_div(spec.run.size, 4);
  const auto team = static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(packs, warp_size)));
  const std::int64_t strips = ceil_div(packs, team);
  const auto kernel = is_floating(spec.table.dtype) ? scatter_chunks<float> : scatter_chunks<std::int64_t>;
  ScatterLevel level{.length = spec.along.size, .carries = spec.carries};
  while (true) {
    const std::int64_t chunks = level.chunks();
    if (chunks == 1) level.carries = {};
    start("a scatter", kernel, queue, thread_for_each(chunks * spec.places * strips * team), spec, level,
          team, strips, queue.bad_index);
    if (!level.carries) return;
    level = {chunks, level.spacing * ScatterSpec::chunk, level.carries,
             level.carries + chunks * spec.places * spec.run.size};
  }
}

}  // namespace halftape::kernels
