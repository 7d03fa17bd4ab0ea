#include <algorithm>
#include <array>
#include <span>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

/// How many items are added at a time.
constexpr std::int64_t scattered_strip = 256;

void check_targets(const IndexedSpec& spec) {
  const std::span targets(spec.index.as<const std::int64_t>(), dry_state != nullptr ? 0 : spec.index_count);
  for (const std::int64_t target : targets) {
    if (!spec.holds(target)) BadIndex{spec.op, target, spec.limit}.raise();
  }
}

/// `Bits` stands for any type of its size.
template <class Bits>
void gather_bits(const GatherSpec& spec) {
  const std::int64_t width = spec.run.size;
  const IndexedSpec::Axis row = spec.axes[0];
  const std::int64_t per_task = ceil_div(4096, width);
  parallel_for(ceil_div(spec.places, per_task), per_task * width, [&](std::int64_t task) {
    const std::int64_t end = std::min((task + 1) * per_task, spec.places);
    for (std::int64_t place = task * per_task; place < end;) {
      IndexedSpec::Offsets at = spec.locate(place);
      const std::int64_t row_end = std::min(round_up(place + 1, row.size), end);
      for (; place < row_end; ++place, at = at.moved(row.stride, 1)) {
        const std::int64_t target = spec.index ? spec.index.as<std::int64_t>()[at.index] : 0;
        const Bits* from = spec.table.as<Bits>() + at.table + target * spec.step;
        Bits* to = spec.items.as<Bits>() + at.item;
        if (width == 1) {
          *to = *from;
        } else if (spec.run.stride.table == 1) {
          std::copy_n(from, width, to);
        } else if (spec.run.stride.table == -1) {
          std::reverse_copy(from + 1 - width, from + 1, to);
        } else {
          for (std::int64_t i = 0; i < width; ++i) to[i] = from[i * spec.run.stride.table];
        }
      }
    }
  });
}

template <class T>
void add_strip(const ScatterSpec& spec, std::int64_t to, std::int64_t from, std::int64_t count) {
  const IndexedSpec::Offsets stride = spec.run.stride;
  std::array<T, scattered_strip> item_scratch;
  std::array<T, scattered_strip> sum_scratch;
  const T* items = view(spec.items + from, count, item_scratch.data(), stride.item);
  const bool in_place = spec.table.dtype == dtype_of<T>() && stride.table == 1;
  T* sums = in_place ? spec.table.as<T>() + to : sum_scratch.data();
  if (!in_place) load(spec.table + to, count, sums, stride.table);
  std::transform(sums, sums + count, items, sums, std::plus<>());
  if (!in_place) store(sums, count, spec.table + to, stride.table);
}

/// If the strips are too few for the threads, several take each, and they divide the targets.
template <class T>
void scatter_runs(const ScatterSpec& spec) {
  const std::int64_t strips = ceil_div(spec.run.size, scattered_strip);
  const std::int64_t tasks = spec.places * strips;
  const std::int64_t cost = spec.along.size * std::min(spec.run.size, scattered_strip);
  const std::int64_t parts = ceil_div(threads_for(spec.limit, tasks * cost / spec.limit), tasks);
  const std::int64_t part_size = ceil_div(spec.limit, parts);
  parallel_for(tasks * parts, cost / parts, [&](std::int64_t task) {
    const std::int64_t lowest = task / tasks * part_size;
    const std::int64_t column = task % strips * scattered_strip;
    const std::int64_t count = std::min(scattered_strip, spec.run.size - column);
    IndexedSpec::Offsets at = spec.locate(task % tasks / strips).moved(spec.run.stride, column);
    for (std::int64_t i = 0; i < spec.along.size; ++i, at = at.moved(spec.along.stride, 1)) {
      const std::int64_t target = spec.index.as<std::int64_t>()[at.index];
      if (target >= lowest && target < lowest + part_size)
        add_strip<T>(spec, at.table + target * spec.step, at.item, count);
    }
  });
}

/// For single elements, into a table of `T`. Neighbouring places often share cache lines, so they take turns.
template <class T>
void scatter_elements(const ScatterSpec& spec) {
  static constexpr std::int64_t abreast = 16;
  const IndexedSpec::Axis along = spec.along;
  parallel_for(ceil_div(spec.places, abreast), abreast * along.size, [&](std::int64_t task) {
    const std::int64_t step = spec.step;
    std::array<T, scattered_strip> scratch;
    for (std::int64_t first = 0; first < along.size; first += scattered_strip) {
      const std::int64_t count = std::min(scattered_strip, along.size - first);
      for (std::int64_t place = task * abreast; place < std::min((task + 1) * abreast, spec.places);
           ++place) {
        const IndexedSpec::Offsets at = spec.locate(place).moved(along.stride, first);
        const T* items = view(spec.items + at.item, count, scratch.data(), along.stride.item);
        const std::int64_t* targets = spec.index.as<std::int64_t>() + at.index;
        T* sums = spec.table.as<T>() + at.table;
        for (std::int64_t i = 0; i < count; ++i) sums[targets[i * along.stride.index] * step] += items[i];
      }
    }
  });
}

}  // namespace

void run(const GatherSpec& spec) {
  check_targets(spec);
  switch (size_of(spec.table.dtype)) {
    case 1: return gather_bits<std::uint8_t>(spec);
    case 2: return gather_bits<std::uint16_t>(spec);
    case 4: return gather_bits<std::uint32_t>(spec);
    default: return gather_bits<std::uint64_t>(spec);
  }
}

// Each element of the table is summed by one thread, in the order of the index.
void run(const ScatterSpec& spec) {
  check_targets(spec);
  if (spec.limit == 0) return;  // Only a dry run gets here with that.
  with_compute_type(spec.table.dtype, [&]<class T>(T) {
    if (spec.run.size == 1 && spec.table.dtype == dtype_of<T>()) return scatter_elements<T>(spec);
    scatter_runs<T>(spec);
  });
}

}  // namespace halftape::cpu
