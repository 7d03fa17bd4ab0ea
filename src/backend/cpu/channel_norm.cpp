#include <cmath>

#include "backend/cpu/channel_tiles.h"

namespace halftape::cpu {
namespace {

template <class T>
T element_or(Buffer optional, std::int64_t at, T otherwise) {
  return optional ? *view(optional + at, 1, &otherwise) : otherwise;
}

template <class T, class Walk>
auto per_channel_or(Walk& walk, Buffer optional, T otherwise) {
  return walk.for_tiles([&](int i) { return element_or(optional, walk.first().channel + i, otherwise); });
}

/// One field of a struct that each set has.
template <class T, class Struct, class Walk>
auto per_set(Walk& walk, Buffer structs, T Struct::*field) {
  return walk.for_tiles([&](int i) { return structs.as<Struct>()[walk.first().set + i].*field; });
}

/// A function from an image to its normalised row of `x`.
template <class T, class Walk>
auto normalized_rows(Walk& walk, Buffer x, Buffer statistics) {
  return [rows = walk.rows_of(x), origin = per_set(walk, statistics, &SetStatistics<T>::origin),
          offset = per_set(walk, statistics, &SetStatistics<T>::offset),
          inverse_std = per_set(walk, statistics, &SetStatistics<T>::inverse_std)](int image) {
    return (rows(image) - origin - offset) * inverse_std;
  };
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
  for_all_tiles<T>(tiles, [&](auto walk, std::int64_t index) {
    const auto x = walk.rows_of(spec.x);
    const auto origin = walk.for_tiles(
        [&](int i) { return element_or<T>(spec.x, tiles.first_in_set(walk.first().set + i), 0); });
    auto mean = walk.sum([&](int image) { return x(image) - origin; });
    mean /= static_cast<T>(walk.first().size());
    const auto squares = walk.sum([&](int image) { return (x(image) - origin - mean).square(); });
    for (int i = 0; i < walk.count(); ++i)
      spec.partials.as<TileMoments<T>>()[index + i] = {walk.of_tile(mean, i), walk.of_tile(squares, i)};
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
  for_all_tiles<T>(spec.tiles, [&](auto walk, std::int64_t) {
    const auto normalized = normalized_rows<T>(walk, spec.x, spec.statistics);
    const auto weight = per_channel_or<T>(walk, spec.weight, 1);
    const auto bias = per_channel_or<T>(walk, spec.bias, 0);
    walk.write(spec.out, [&](int image) { return normalized(image) * weight + bias; });
  });
}

template <class T>
void sum_gradient_tiles(const ChannelNormGradSpec& spec) {
  const auto set_size = static_cast<T>(spec.tiles.set_size());
  for_all_tiles<T>(spec.tiles, [&](auto walk, std::int64_t index) {
    const auto grad = walk.rows_of(spec.grad);
    const auto plain = walk.sum(grad);
    const auto projected = [&] {
      if (!spec.x) return walk.for_tiles([](int) { return T(0); });
      const auto normalized = normalized_rows<T>(walk, spec.x, spec.statistics);
      return walk.sum([&](int image) { return normalized(image) * grad(image); });
    }();
    for (int i = 0; i < walk.count(); ++i) {
      const GradientSums<T> sums{walk.of_tile(plain, i), walk.of_tile(projected, i)};
      if (spec.tile_sums) spec.tile_sums.as<GradientSums<T>>()[index + i] = sums;
      if (!spec.tile_means) continue;
      const T share = element_or<T>(spec.weight, walk.first().channel + i, 1) / set_size;
      spec.tile_means.as<GradientSums<T>>()[index + i] = {sums.plain * share, sums.projected * share};
    }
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
  for_all_tiles<T>(spec.tiles, [&](auto walk, std::int64_t) {
    const auto grad = walk.rows_of(spec.grad);
    const auto weight = per_channel_or<T>(walk, spec.weight, 1);
    const auto inverse_std = per_set(walk, spec.statistics, &SetStatistics<T>::inverse_std);
    if (!spec.set_means)
      return walk.write(spec.grad_x, [&](int image) { return grad(image) * weight * inverse_std; });
    const auto normalized = normalized_rows<T>(walk, spec.x, spec.statistics);
    const auto mean = per_set(walk, spec.set_means, &GradientSums<T>::plain);
    const auto projection = per_set(walk, spec.set_means, &GradientSums<T>::projected);
    walk.write(spec.grad_x, [&](int image) {
      return (grad(image) * weight - mean - normalized(image) * projection) * inverse_std;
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
