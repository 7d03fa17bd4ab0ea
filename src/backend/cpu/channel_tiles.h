#pragma once

#include <utility>

#include "backend/channel_norm_specs.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"

// Two ways to walk `ChannelTiles` in long rows. They have the same methods, and Eigen's expressions take both
// numbers and rows, so each kernel is written once.

namespace halftape::cpu {

/// Hands out a task's workspace a row at a time.
template <class T>
class SpareRows {
 public:
  /// What the input's gradient takes in a band, which is the most.
  static constexpr int most = 10;

  SpareRows(T* scratch, std::int64_t width) : next_(scratch), width_(width) {}
  static std::int64_t size_for(std::int64_t width) { return most * round_up(width, 16); }
  std::int64_t width() const { return width_; }
  Row<T> take() { return {std::exchange(next_, next_ + round_up(width_, 16)), width_}; }

 private:
  T* next_;
  std::int64_t width_;
};

template <class T, class Values>
void write_row(Buffer out, Row<T> spare, const Values& values) {
  if (out.dtype == dtype_of<T>()) {
    Row<T>(out.as<T>(), spare.size()) = values;
  } else {
    spare = values;
    store(spare.data(), spare.size(), out);
  }
}

/// A tile of one image is one row. What it has one of is a number.
template <class T>
class LoneTile {
 public:
  LoneTile(const ChannelTile& tile, T* scratch) : tile_(tile), spare_(scratch, tile.length) {}

  int count() const { return 1; }
  const ChannelTile& first() const { return tile_; }

  /// `value(i)` for the `i`th tile.
  template <class Value>
  T for_tiles(const Value& value) {
    return value(0);
  }
  T of_tile(T values, int /*i*/) const { return values; }

  /// A function from an image to its row of `source`.
  auto rows_of(Buffer source) {
    return [row = view_row(source + tile_.first, 0, tile_.length, spare_.take().data())](int) { return row; };
  }

  /// Each tile's sum over the rows `term(image)`.
  template <class Term>
  T sum(const Term& term) {
    return term(0).sum();
  }

  /// Writes the rows `values(image)`, which may read them first.
  template <class Values>
  void write(Buffer out, const Values& values) {
    write_row(out + tile_.first, spare_.take(), values(0));
  }

 private:
  ChannelTile tile_;
  SpareRows<T> spare_;
};

/// The tiles of neighbouring channels whose planes are short, side by side, so that each image is a row. What
/// a tile has one of is repeated over its columns.
template <class T>
class TileBand {
 public:
  TileBand(const ChannelTile& first, int count, std::int64_t image_stride, T* scratch)
      : first_(first), count_(count), image_stride_(image_stride), spare_(scratch, count * first.length) {}

  int count() const { return count_; }
  const ChannelTile& first() const { return first_; }

  template <class Value>
  Row<T> for_tiles(const Value& value) {
    Row<T> row = spare_.take();
    for (int i = 0; i < count_; ++i) std::fill_n(&row[i * first_.length], first_.length, value(i));
    return row;
  }
  T of_tile(const Row<T>& values, int i) const { return values[i * first_.length]; }

  auto rows_of(Buffer source) {
    return [this, source, scratch = spare_.take().data()](int image) {
      return view_row(source + start_of(image), 0, spare_.width(), scratch);
    };
  }

  template <class Term>
  Row<T> sum(const Term& term) {
    Row<T> columns = spare_.take();
    columns = term(0);
    for (int image = 1; image < first_.images; ++image) columns += term(image);
    if (first_.length == 1) return columns;
    return for_tiles([&](int i) { return columns.segment(i * first_.length, first_.length).sum(); });
  }

  template <class Values>
  void write(Buffer out, const Values& values) {
    const Row<T> spare = spare_.take();
    for (int image = 0; image < first_.images; ++image)
      write_row(out + start_of(image), spare, values(image));
  }

 private:
  std::int64_t start_of(int image) const { return first_.first + image * image_stride_; }

  ChannelTile first_;
  int count_;
  std::int64_t image_stride_;
  SpareRows<T> spare_;
};

/// Calls `body(a LoneTile or a TileBand, its first tile's index)` until every tile has been in one. The tiles
/// of a band have consecutive indices, channels and sets.
template <class T, class Body>
void for_all_tiles(const ChannelTiles& tiles, const Body& body) {
  const ChannelTile largest = tiles[0];
  if (largest.images == 1) {
    return parallel_for_with_scratch<T>(
        tiles.count(), largest.length, SpareRows<T>::size_for(largest.length),
        [&](std::int64_t index, T* scratch) { body(LoneTile<T>(tiles[index], scratch), index); });
  }
  constexpr std::int64_t columns = 512;  // So that a task's spare rows stay in the first cache.
  const std::int64_t wide = std::clamp<std::int64_t>(columns / largest.length, 1, tiles.channels());
  const std::int64_t across = ceil_div(tiles.channels(), wide);
  parallel_for_with_scratch<T>(
      tiles.per_channel() * across, wide * largest.size(), SpareRows<T>::size_for(wide * largest.length),
      [&](std::int64_t band, T* scratch) {
        const std::int64_t channel = band % across * wide;
        const std::int64_t index = tiles.of_channel(channel, band / across);
        const auto count = static_cast<int>(std::min(wide, tiles.channels() - channel));
        body(TileBand<T>(tiles[index], count, tiles.image_stride(), scratch), index);
      });
}

}  // namespace halftape::cpu
