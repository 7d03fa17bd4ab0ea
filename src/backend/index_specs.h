#pragma once

#include <halftape/shape.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "array/buffer.h"
#include "backend/math/scalar.h"
#include "backend/primitive.h"
#include "core/bad_index.h"
#include "core/shape.h"

// The primitives that move elements by their positions. None of them takes an empty array of items.

namespace halftape {

/// Pairs each of the `items` with an element of the `table`: the one at the same position, except along one
/// dimension, where the `index` says. All three have any strides.
struct IndexedSpec {
  struct Offsets {
    std::int64_t table = 0;
    std::int64_t index = 0;
    std::int64_t item = 0;

    constexpr Offsets moved(const Offsets& stride, std::int64_t steps) const {
      return {table + steps * stride.table, index + steps * stride.index, item + steps * stride.item};
    }
    bool operator==(const Offsets&) const = default;
  };

  struct Axis {
    std::int64_t size = 1;
    Offsets stride = {};
  };

  Buffer table;
  Buffer index;
  Buffer items;
  BadIndex::Source op = BadIndex::none;
  std::int64_t index_count = 0;  ///< Without the repeats that a stride of 0 makes. These are contiguous.
  std::int64_t limit = 1;        ///< The table's size in the indexed dimension.
  std::int64_t step = 0;         ///< Its stride there.
  /// The items that share one index, such as the features of a row.
  Axis run = {1, {1, 0, 1}};
  /// The other dimensions, innermost first. A *place* counts through them all.
  std::array<Axis, max_rank> axes = {};
  int rank = 0;
  std::int64_t places = 1;

  constexpr bool holds(std::int64_t target) const { return target >= 0 && target < limit; }

  constexpr Offsets locate(std::int64_t place) const {
    Offsets at;
    for (int i = 0; place != 0; ++i) {
      const std::int64_t rest = i + 1 == rank ? 0 : place / axes[i].size;
      at = at.moved(axes[i].stride, place - rest * axes[i].size);
      place = rest;
    }
    return at;
  }
};

/// Copies from the table to the items, which have its type. With no `index` it is a strided copy, whose
/// strides may be negative.
struct GatherSpec : IndexedSpec {};
HT_PRIMITIVE(GatherSpec);

/// Adds the items into the table. A half table is rounded more than once if an index repeats.
struct ScatterSpec : IndexedSpec {
  /// How many items a CUDA thread adds in turn.
  static constexpr std::int64_t chunk = 64;

  /// The indexed dimension, which here is not among the `axes`.
  Axis along = {};
  /// For CUDA, if an index may repeat and `along` is longer than a chunk: laid out as the index, the
  /// positions that sort it.
  Buffer order = {};
  Buffer carries = {};  ///< Workspace beside `order`, in the compute type.

  constexpr std::int64_t carry_count() const {
    std::int64_t chunks = 0;
    for (std::int64_t length = along.size; length > chunk; length = ceil_div(length, chunk))
      chunks += ceil_div(length, chunk);
    return chunks * places * run.size;
  }
};
HT_PRIMITIVE(ScatterSpec);

/// Finds the positions of the first `kept` in a stable sort along the middle of [outer, length, inner].
struct SortSpec {
  /// How many elements a CUDA block sorts at once.
  static constexpr int tile = 2048;

  Buffer in;
  Buffer positions;  ///< [outer, kept, inner]
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
  std::int64_t kept = 1;
  bool descending = false;
  /// If it is not 0, the elements are indices, and all that are negative or at least this tie for last.
  std::int64_t limit = 0;
  Buffer workspace = {};  ///< For CUDA.

  /// A key and a position. No two of a row are equal, so any sort of them is stable.
  template <class Word>
  struct alignas(2 * sizeof(Word)) Entry {
    Word key;
    Word position;

    constexpr bool operator<(const Entry& other) const {
      return key < other.key || (key == other.key && position < other.position);
    }
  };

  /// A number that ascends as the sort does. The two zeros tie, and so do all NaNs.
  template <class Word, class T>
  HT_HOST_DEVICE Word key_of(T value) const {
    Word key = std::numeric_limits<Word>::max();
    if constexpr (std::is_integral_v<T>) {
      key = limit > 0 ? static_cast<Word>(value < 0 || value > limit ? limit : value)
                      : static_cast<Word>(value) ^ ~(key >> 1);
    } else if (!math::is_nan(value)) {
      std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t> bits = 0;
      std::memcpy(&bits, &value, sizeof(bits));
      key = value < 0 ? ~bits : bits | decltype(bits){1} << (8 * sizeof(T) - 1);
    }
    return descending ? ~key : key;
  }

  constexpr std::int64_t rows() const { return outer * inner; }
  /// Where a row starts in [outer, size, inner].
  constexpr std::int64_t start_of(std::int64_t row, std::int64_t size) const {
    return row / inner * size * inner + row % inner;
  }

  /// Whether 32 bits hold every key and position.
  constexpr bool is_narrow() const {
    return length < UINT32_MAX && (limit > 0 ? limit < UINT32_MAX : size_of(in.dtype) <= 4);
  }
  /// The entries of a row that are left once each tile is sorted.
  constexpr std::int64_t candidates() const { return std::min(length, ceil_div(length, tile) * kept); }
  constexpr std::int64_t workspace_bytes() const {
    return length <= tile ? 0 : 2 * rows() * candidates() * (is_narrow() ? 8 : 16);
  }
};
HT_PRIMITIVE(SortSpec);

/// Running sums along the middle of [outer, length, inner].
struct CumsumSpec {
  Buffer in;
  Buffer out;  ///< It may be `in`.
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
  bool backwards = false;
  Buffer totals = {};  ///< Workspace for CUDA, in the compute type.

  /// Where the i-th term of the sums is, for the first column of one matrix.
  constexpr std::int64_t term(std::int64_t matrix, std::int64_t i) const {
    return (matrix * length + (backwards ? length - 1 - i : i)) * inner;
  }

  /// Whether a CUDA warp takes each row. If not, a thread takes four columns.
  constexpr bool by_warps() const { return inner == 1 && length > 32; }
  /// CUDA cuts sums that are too few to fill a GPU into pieces. Their length follows from the shape alone, so
  /// the order of the additions is the same on every card.
  constexpr std::int64_t piece_length() const {
    const std::int64_t pieces = (by_warps() ? 2048 : 32768) / (outer * ceil_div(inner, 4));
    return pieces < 4 ? length : round_up(ceil_div(length, pieces), by_warps() ? 2048 : 64);
  }
  constexpr std::int64_t pieces() const { return ceil_div(length, piece_length()); }
  /// The running sums of the pieces' totals, in place.
  constexpr CumsumSpec of_totals() const { return {totals, totals, outer, pieces(), inner}; }
  constexpr std::int64_t total_count() const {
    std::int64_t count = 0;
    for (CumsumSpec level = *this; level.pieces() > 1; level = level.of_totals())
      count += outer * level.pieces() * inner;
    return count;
  }
};
HT_PRIMITIVE(CumsumSpec);

/// Copies the diagonals from `lowest` to `highest` of each matrix, and writes zeros elsewhere.
struct BandSpec {
  Buffer in;
  Buffer out;  ///< Of the same type.
  std::int64_t matrices = 1;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t lowest = 0;
  std::int64_t highest = 0;

  /// The columns that a row keeps. It counts through all the matrices.
  constexpr std::int64_t begin(std::int64_t row) const {
    return std::clamp<std::int64_t>(row % rows + lowest, 0, columns);
  }
  constexpr std::int64_t end(std::int64_t row) const {
    return std::clamp<std::int64_t>(row % rows + highest + 1, begin(row), columns);
  }
};
HT_PRIMITIVE(BandSpec);

}  // namespace halftape
