#include <algorithm>
#include <array>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

/// Candidates collect in a list. Each time that it fills, all but the best are dropped, and the worst of
/// those sets the bar for the next. So the time is linear in the length, whatever the order of the elements.
template <class T>
void sort_rows(const SortSpec& spec) {
  using Entry = SortSpec::Entry<std::uint64_t>;
  static constexpr std::int64_t read_at_once = 256;
  const std::int64_t room = std::min(spec.length, 2 * spec.kept + 64);
  const auto sort_row = [&](std::int64_t row, std::int64_t* scratch) {
    auto* const entries = reinterpret_cast<Entry*>(scratch);
    Entry* const cut = entries + spec.kept;
    Entry* end = entries;
    Entry bar{UINT64_MAX, UINT64_MAX};
    const Buffer in = spec.in + spec.start_of(row, spec.length);
    std::array<T, read_at_once> loaded;
    for (std::int64_t first = 0; first < spec.length; first += read_at_once) {
      const std::int64_t count = std::min(read_at_once, spec.length - first);
      const T* values = view(in + first * spec.inner, count, loaded.data(), spec.inner);
      for (std::int64_t i = 0; i < count; ++i) {
        const Entry entry{spec.key_of<std::uint64_t>(values[i]), static_cast<std::uint64_t>(first + i)};
        if (bar < entry) continue;
        if (end == entries + room) {
          std::nth_element(entries, cut - 1, end);
          bar = cut[-1];
          end = cut;
        }
        *end++ = entry;
      }
    }
    std::nth_element(entries, cut, end);
    std::sort(entries, cut);
    std::int64_t* positions = spec.positions.as<std::int64_t>() + spec.start_of(row, spec.kept);
    for (std::int64_t i = 0; i < spec.kept; ++i)
      positions[i * spec.inner] = static_cast<std::int64_t>(entries[i].position);
  };
  parallel_for_with_scratch<std::int64_t>(spec.rows(), spec.length + 8 * spec.kept, 2 * room, sort_row);
}

}  // namespace

void run(const SortSpec& spec) {
  with_compute_type(spec.in.dtype, [&]<class T>(T) { sort_rows<T>(spec); });
}

}  // namespace halftape::cpu
