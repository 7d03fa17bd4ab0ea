#include <bit>

#include "kernels/launch.cuh"
#include "kernels/pack.cuh"

// A merge sort. Blocks sort tiles of each row in shared memory, and then each pass merges those lists in
// pairs. A list holds only as many entries as are to be kept, so a short top costs little more than one read.

namespace halftape::kernels {
namespace {

constexpr int sort_threads = 512;

/// What one pass makes: in each row, a sorted list of the best in every `span` elements.
template <class Word>
struct SortedLists {
  using Entry = SortSpec::Entry<Word>;

  static constexpr Entry padding() { return {~Word{0}, ~Word{0}}; }

  constexpr std::int64_t count(const SortSpec& spec) const { return ceil_div(spec.length, span); }
  constexpr std::int64_t size(const SortSpec& spec, std::int64_t list) const {
    return std::clamp<std::int64_t>(spec.length - list * span, 0, std::min(span, spec.kept));
  }
  constexpr Entry* first(const SortSpec& spec, std::int64_t row, std::int64_t list) const {
    return entries + row * pitch + list * std::min(span, spec.kept);
  }

  /// The only list of a row is the result.
  __device__ void put(const SortSpec& spec, std::int64_t row, std::int64_t list, std::int64_t rank,
                      Entry entry) const {
    if (rank >= size(spec, list)) return;
    if (span < spec.length)
      first(spec, row, list)[rank] = entry;
    else
      spec.positions.as<std::int64_t>()[spec.start_of(row, spec.kept) + rank * spec.inner] = entry.position;
  }

  Entry* entries;
  std::int64_t pitch;
  std::int64_t span;
};

/// Sorts every `size` of the first `slots` entries, given that they rise and then fall, or with `both_rise`
/// that each half of them rises. It starts with a barrier, for what was written before.
template <class Tile>
__device__ void bitonic_merge(Tile& tile, int slots, int size, bool both_rise) {
  for (int distance = size / 2; distance > 0; distance /= 2) {
    __syncthreads();
    const int partner_bits = both_rise && distance == size / 2 ? size - 1 : distance;
    for (int pair = thread_in_block(); pair < slots / 2; pair += block_size()) {
      const int low = 2 * pair - (pair & (distance - 1));
      const auto a = tile[low];
      const auto b = tile[low ^ partner_bits];
      if (!(b < a)) continue;
      tile[low] = b;
      tile[low ^ partner_bits] = a;
    }
  }
}

/// A block's `slots` hold one list, or those of several short rows.
template <class Word>
__global__ void sort_tiles(const SortSpec spec, const SortedLists<Word> out, int slots) {
  __shared__ std::array<SortSpec::Entry<Word>, SortSpec::tile> tile;
  const auto span = static_cast<int>(out.span);
  const std::int64_t lists = out.count(spec);
  for (std::int64_t task = block_index(); task * slots < spec.rows() * lists * span; task += block_count()) {
    const std::int64_t first_row = task * (slots / span) / lists;
    const std::int64_t list = task % lists;
    for (int slot = thread_in_block(); slot < slots; slot += block_size()) {
      const std::int64_t row = first_row + slot / span;
      const std::int64_t position = list * span + slot % span;
      auto entry = out.padding();
      if (row < spec.rows() && position < spec.length) {
        const std::int64_t at = spec.start_of(row, spec.length) + position * spec.inner;
        entry = {is_floating(spec.in.dtype) ? spec.key_of<Word>(load_one<float>(spec.in, at))
                                            : spec.key_of<Word>(load_one<std::int64_t>(spec.in, at)),
                 static_cast<Word>(position)};
      }
      tile[slot] = entry;
    }
    for (int size = 2; size <= span; size *= 2) bitonic_merge(tile, slots, size, /*both_rise=*/true);
    __syncthreads();
    // A thread reads the slots that it fills, so the next task needs no barrier.
    for (int slot = thread_in_block(); slot < slots; slot += block_size()) {
      const std::int64_t row = first_row + slot / span;
      if (row < spec.rows()) out.put(spec, row, list, slot % span, tile[slot]);
    }
  }
}

/// How many of the first `rank` entries in the merge of two lists come from `a`.
template <class Entry>
__device__ std::int64_t share_of_first(const Entry* a, std::int64_t a_size, const Entry* b,
                                       std::int64_t b_size, std::int64_t rank) {
  std::int64_t low = std::max<std::int64_t>(rank - b_size, 0);
  std::int64_t high = std::min(rank, a_size);
  while (low < high) {
    const std::int64_t middle = (low + high) / 2;
    if (a[middle] < b[rank - 1 - middle])
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

/// A block makes one of the `parts` of a merged list, which has up to `slots` entries.
template <class Word>
__global__ void merge_lists(const SortSpec spec, const SortedLists<Word> in, const SortedLists<Word> out,
                            int slots, std::int64_t parts) {
  __shared__ std::array<SortSpec::Entry<Word>, SortSpec::tile> tile;
  __shared__ std::array<std::int64_t, 2> from_a;
  const std::int64_t lists = out.count(spec);
  for (std::int64_t task = block_index(); task < spec.rows() * lists * parts; task += block_count()) {
    const std::int64_t row = task / parts / lists;
    const std::int64_t list = task / parts % lists;
    const std::int64_t begin = task % parts * slots;
    const std::int64_t end = std::min(begin + slots, out.size(spec, list));
    if (begin >= end) continue;
    const auto* a = in.first(spec, row, 2 * list);
    const auto* b = a + in.size(spec, 2 * list);
    if (thread_in_block() < 2) {
      from_a[thread_in_block()] =
          share_of_first(a, b - a, b, in.size(spec, 2 * list + 1), thread_in_block() == 0 ? begin : end);
    }
    __syncthreads();
    const std::int64_t a_count = from_a[1] - from_a[0];
    for (int slot = thread_in_block(); slot < slots; slot += block_size()) {
      const int from_end = slots - 1 - slot;
      auto entry = out.padding();
      if (slot < a_count) entry = a[from_a[0] + slot];
      if (from_end < end - begin - a_count) entry = b[begin - from_a[0] + from_end];
      tile[slot] = entry;
    }
    bitonic_merge(tile, slots, slots, /*both_rise=*/false);
    __syncthreads();
    for (int slot = thread_in_block(); slot < slots; slot += block_size())
      out.put(spec, row, list, begin + slot, tile[slot]);
  }
}

/// The least power of two that holds so many entries, up to a tile.
int slots_for(std::int64_t entries) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(entries, SortSpec::tile)));
}

Grid blocks_of_slots(std::int64_t blocks, int slots) {
  return {blocks, std::clamp(slots / 2, warp_size, sort_threads)};
}

template <class Word>
void start_sort(const Queue& queue, const SortSpec& spec) {
  SortedLists<Word> out{spec.workspace.as<SortSpec::Entry<Word>>(), spec.candidates(),
                        slots_for(spec.length)};
  const std::int64_t all_slots = spec.rows() * out.count(spec) * out.span;
  int slots = slots_for(all_slots);
  start("a sort", sort_tiles<Word>, queue, blocks_of_slots(ceil_div(all_slots, slots), slots), spec, out,
        slots);
  if (out.span >= spec.length) return;

  SortedLists<Word> in{out.entries + spec.rows() * out.pitch, out.pitch, 0};
  while (out.span < spec.length) {
    std::swap(in, out);
    out.span = 2 * in.span;
    slots = slots_for(out.size(spec, 0));
    const std::int64_t parts = ceil_div(out.size(spec, 0), slots);
    start("a sort", merge_lists<Word>, queue, blocks_of_slots(spec.rows() * out.count(spec) * parts, slots),
          spec, in, out, slots, parts);
  }
}

}  // namespace

void launch(const Queue& queue, const SortSpec& spec) {
  if (spec.is_narrow()) return start_sort<std::uint32_t>(queue, spec);
  start_sort<std::uint64_t>(queue, spec);
}

}  // namespace halftape::kernels
