#include <cmath>

#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"
#include "backend/primitives.h"

// A tile is gathered into one row, which stays in the first cache while it is worked on.

namespace halftape::cpu {
namespace {

template <class T>
T element_or(Buffer optional, std::int64_t at, T otherwise) {
  if (optional) load(optional + at, 1, &otherwise);
  return otherwise;
}

/// Calls `move(offset in the array, offset in the row, count, stride in the array)` for each run of a tile.
template <class Move>
void for_each_run(const ChannelTiles& tiles, const ChannelTile& tile, const Move& move) {
  if (tile.length == 1) return move(tile.first, 0, tile.images, tiles.image_stride());
  for (int image = 0; image < tile.images; ++image)
    move(tile.first + image * tiles.image_stride(), image * tile.length, tile.length, 1);
}

template <class T>
ConstRow<T> gather_tile(Buffer source, const ChannelTiles& tiles, const ChannelTile& tile, T* scratch) {
  if (tile.images == 1) return {view(source + tile.first, tile.length, scratch), tile.length};
  for_each_run(tiles, tile, [&](std::int64_t at, int in_row, int count, std::int64_t stride) {
    load(source + at, count, scratch + in_row, stride);
  });
  return {scratch, tile.size()};
}

/// Writes `element(i)` to the tile's `i`th element, which it may read.
template <class T, class Element>
void fill_tile(Buffer out, const ChannelTiles& tiles, const ChannelTile& tile, T* scratch, Element element) {
  const bool is_direct = tile.images == 1 && out.dtype == dtype_of<T>();
  T* row = is_direct ? out.as<T>() + tile.first : scratch;
  const int size = tile.size();
#pragma omp simd
  for (int i = 0; i < size; ++i) row[i] = element(i);
  if (is_direct) return;
  for_each_run(tiles, tile, [&](std::int64_t at, int in_row, int count, std::int64_t stride) {
    store(row + in_row, count, out + at, stride);
  });
}

/// Calls `body(index, tile, one row of scratch, another)`.
template <class T, class Body>
void for_each_tile(const ChannelTiles& tiles, const Body& body) {
  const int largest = tiles[0].size();
  const std::int64_t row = round_up(largest, 16);
  parallel_for_with_scratch<T>(tiles.count(), largest, 2 * row, [&](std::int64_t index, T* scratch) {
    body(index, tiles[index], scratch, scratch + row);
  });
}

template <class T>
void measure_set(const ChannelStatisticsSpec& spec, std::int64_t set) {
  const ChannelTiles& tiles = spec.tiles;
  double sum = 0;
  double squares = 0;
  for (std::int64_t i = 0, count = tiles.per_set(); i < count; ++i) {
    const std::int64_t index = tiles.of_set(set, i);
    const TileMoments<T> part = spec.partials.as<TileMoments<T>>()[index];
    const double part_sum = static_cast<double>(part.mean) * tiles[index].size();
    sum += part_sum;
    squares += part.squares + part_sum * part.mean;
  }
  const auto size = static_cast<double>(tiles.set_size());
  const double offset = sum / size;
  const double variance = std::max(squares / size - offset * offset, 0.0);
  const T origin = element_or<T>(spec.x, tiles.first_in_set(set), 0);
  spec.statistics.as<SetStatistics<T>>()[set] = {origin, static_cast<T>(offset),
                                                 static_cast<T>(1 / std::sqrt(variance + spec.eps))};
  const auto move = [&](Buffer running, double towards) {
    if (!running) return;
    const double moved = spec.moved(element_or(running, set, 0.0), towards);
    store(&moved, 1, running + set);
  };
  move(spec.running_mean, origin + offset);
  move(spec.running_var, variance * size / (size - 1));
}

template <class T>
void measure_sets(const ChannelStatisticsSpec& spec) {
  const ChannelTiles& tiles = spec.tiles;
  for_each_tile<T>(tiles, [&](std::int64_t index, const ChannelTile& tile, T* scratch, T*) {
    const T origin = element_or<T>(spec.x, tiles.first_in_set(tile.set), 0);
    const ConstRow<T> x = gather_tile(spec.x, tiles, tile, scratch);
    const T mean = (x - origin).sum() / static_cast<T>(tile.size());
    spec.partials.as<TileMoments<T>>()[index] = {mean, (x - origin - mean).square().sum()};
  });
  parallel_for(tiles.sets(), tiles.per_set(), [&](std::int64_t set) { measure_set<T>(spec, set); });
}

template <class T>
void adopt_running_statistics(const ChannelStatisticsSpec& spec) {
  parallel_for(spec.tiles.sets(), 1, [&](std::int64_t set) {
    const double inverse_std = 1 / std::sqrt(element_or(spec.running_var, set, 1.0) + spec.eps);
    spec.statistics.as<SetStatistics<T>>()[set] = {element_or<T>(spec.running_mean, set, 0), 0,
                                                   static_cast<T>(inverse_std)};
  });
}

template <class T>
void normalize_tiles(const ChannelNormSpec& spec) {
  for_each_tile<T>(spec.tiles, [&](std::int64_t, const ChannelTile& tile, T* scratch, T*) {
    const SetStatistics<T> statistics = spec.statistics.as<SetStatistics<T>>()[tile.set];
    const T weight = element_or<T>(spec.weight, tile.channel, 1);
    const T bias = element_or<T>(spec.bias, tile.channel, 0);
    const T* x = gather_tile(spec.x, spec.tiles, tile, scratch).data();
    fill_tile(spec.out, spec.tiles, tile, scratch,
              [=](int i) { return statistics.normalized(x[i]) * weight + bias; });
  });
}

template <class T>
void sum_gradient_tiles(const ChannelNormGradSpec& spec) {
  for_each_tile<T>(spec.tiles, [&](std::int64_t index, const ChannelTile& tile, T* scratch, T* more) {
    const auto [origin, offset, inverse_std] = spec.statistics.as<SetStatistics<T>>()[tile.set];
    const ConstRow<T> grad = gather_tile(spec.grad, spec.tiles, tile, scratch);
    GradientSums<T> sums{grad.sum(), 0};
    if (spec.x)
      sums.projected =
          ((gather_tile(spec.x, spec.tiles, tile, more) - origin - offset) * inverse_std * grad).sum();
    if (spec.tile_sums) spec.tile_sums.as<GradientSums<T>>()[index] = sums;
    if (!spec.tile_means) return;
    const T share = element_or<T>(spec.weight, tile.channel, 1) / static_cast<T>(spec.tiles.set_size());
    spec.tile_means.as<GradientSums<T>>()[index] = {sums.plain * share, sums.projected * share};
  });
}

/// Of the tiles `index(i)`, for `i` below `count`.
template <class T, class Index>
GradientSums<double> total_of_tiles(Buffer sums, std::int64_t count, const Index& index) {
  GradientSums<double> total{};
  for (std::int64_t i = 0; i < count; ++i) {
    const GradientSums<T> part = sums.as<GradientSums<T>>()[index(i)];
    total = {total.plain + part.plain, total.projected + part.projected};
  }
  return total;
}

template <class T>
void write_parameter_gradients(const ChannelNormGradSpec& spec) {
  const ChannelTiles& tiles = spec.tiles;
  parallel_for(tiles.channels(), tiles.per_channel(), [&](std::int64_t channel) {
    const GradientSums<double> total = total_of_tiles<T>(
        spec.tile_sums, tiles.per_channel(), [&](std::int64_t i) { return tiles.of_channel(channel, i); });
    if (spec.grad_weight) store(&total.projected, 1, spec.grad_weight + channel);
    if (spec.grad_bias) store(&total.plain, 1, spec.grad_bias + channel);
  });
}

template <class T>
void write_set_means(const ChannelNormGradSpec& spec) {
  const ChannelTiles& tiles = spec.tiles;
  parallel_for(tiles.sets(), tiles.per_set(), [&](std::int64_t set) {
    const GradientSums<double> total = total_of_tiles<T>(
        spec.tile_means, tiles.per_set(), [&](std::int64_t i) { return tiles.of_set(set, i); });
    spec.set_means.as<GradientSums<T>>()[set] = {static_cast<T>(total.plain),
                                                 static_cast<T>(total.projected)};
  });
}

template <class T>
void write_gradient_tiles(const ChannelNormGradSpec& spec) {
  for_each_tile<T>(spec.tiles, [&](std::int64_t, const ChannelTile& tile, T* scratch, T* more) {
    const SetStatistics<T> statistics = spec.statistics.as<SetStatistics<T>>()[tile.set];
    const T weight = element_or<T>(spec.weight, tile.channel, 1);
    const T* grad = gather_tile(spec.grad, spec.tiles, tile, scratch).data();
    if (!spec.set_means) {
      return fill_tile(spec.grad_x, spec.tiles, tile, scratch,
                       [=](int i) { return grad[i] * weight * statistics.inverse_std; });
    }
    const GradientSums<T> means = spec.set_means.as<GradientSums<T>>()[tile.set];
    const T* x = gather_tile(spec.x, spec.tiles, tile, more).data();
    fill_tile(spec.grad_x, spec.tiles, tile, scratch, [=](int i) {
      return (grad[i] * weight - means.plain - statistics.normalized(x[i]) * means.projected) *
             statistics.inverse_std;
    });
  });
}

}  // namespace

void run(const ChannelStatisticsSpec& spec) {
  with_real_type(spec.statistics.dtype,
                 [&]<class T>(T) { spec.x ? measure_sets<T>(spec) : adopt_running_statistics<T>(spec); });
}

void run(const ChannelNormSpec& spec) {
  with_real_type(spec.statistics.dtype, [&]<class T>(T) { normalize_tiles<T>(spec); });
}

void run(const ChannelNormGradSpec& spec) {
  with_real_type(spec.statistics.dtype, [&]<class T>(T) {
    if (spec.tile_sums || spec.tile_means) sum_gradient_tiles<T>(spec);
    if (spec.tile_sums) write_parameter_gradients<T>(spec);
    if (spec.set_means) write_set_means<T>(spec);
    if (spec.grad_x) write_gradient_tiles<T>(spec);
  });
}

}  // namespace halftape::cpu
