#include <bit>

#include "kernels/launch.cuh"

namespace halftape::kernels {
namespace {

constexpr int words_per_thread = 8;

/// Runs move as `words` words of the widest kind that they are aligned for. The `sharers` of a run take them
/// in turn, so that accesses coalesce and one read of the index serves several words.
template <class Word>
__global__ void gather_words(const __grid_constant__ GatherSpec spec, std::int64_t words,
                             std::int64_t sharers, BadIndex* bad_index) {
  for (std::int64_t task = thread_index(); task < spec.places * sharers; task += thread_count()) {
    const std::int64_t place = sharers == 1 ? task : task / sharers;
    const IndexedSpec::Offsets at = spec.locate(place);
    const std::int64_t target = spec.index ? spec.index.as<std::int64_t>()[at.index] : 0;
    const bool found = spec.holds(target);
    if (!found) report(bad_index, spec.op, target, spec.limit);
    const Word* __restrict__ from = (spec.table + (found ? at.table + target * spec.step : 0)).as<Word>();
    Word* __restrict__ to = (spec.items + at.item).as<Word>();
#pragma unroll 4
    for (std::int64_t i = task - place * sharers; i < words; i += sharers)
      to[i] = found ? from[i * spec.run.stride.table] : Word{};
  }
}

/// The most bytes, up to 16, that every run is a whole and aligned number of.
std::size_t widest_word(const GatherSpec& spec) {
  const std::size_t element = size_of(spec.table.dtype);
  if (spec.run.stride.table != 1) return element;
  std::int64_t counts = spec.run.size | spec.step;
  for (const IndexedSpec::Axis& axis : spec.axes) counts |= axis.stride.table | axis.stride.item;
  const std::uintptr_t addresses =
      reinterpret_cast<std::uintptr_t>(spec.table.data) | reinterpret_cast<std::uintptr_t>(spec.items.data);
  return std::size_t{1} << std::countr_zero(counts * element | addresses | sizeof(uint4));
}

template <class Word>
void start_gather(const Queue& queue, const GatherSpec& spec) {
  const auto words = static_cast<std::int64_t>(spec.run.size * size_of(spec.table.dtype) / sizeof(Word));
  // Neighbours fill a 32-byte sector between them, if the run is that long.
  const std::int64_t sharers =
      std::max(ceil_div(words, words_per_thread), std::min<std::int64_t>(words, 32 / sizeof(Word)));
  start("a gather", gather_words<Word>, queue, thread_for_each(spec.places * sharers), spec, words, sharers,
        queue.bad_index);
}

}  // namespace

void launch(const Queue& queue, const GatherSpec& spec) {
  switch (widest_word(spec)) {
    case 1: return start_gather<std::uint8_t>(queue, spec);
    case 2: return start_gather<std::uint16_t>(queue, spec);
    case 4: return start_gather<std::uint32_t>(queue, spec);
    case 8: return start_gather<uint2>(queue, spec);
    default: return start_gather<uint4>(queue, spec);
  }
}

}  // namespace halftape::kernels
