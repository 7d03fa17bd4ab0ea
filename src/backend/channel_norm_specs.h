#pragma once

#include <algorithm>
#include <cstdint>

#include "array/buffer.h"
#include "backend/primitive.h"

// Batch norm and group norm. They differ only in which elements form a *set*, which shares a mean and a
// variance: a channel of every image, or a group of channels of one image.

namespace halftape {

/// Some of one channel: `length` elements from `first`, and the same in each of the images that follow.
struct ChannelTile {
  std::int64_t first = 0;
  std::int64_t channel = 0;
  std::int64_t set = 0;
  int images = 0;
  int length = 0;

  constexpr int size() const { return images * length; }
};

/// A row-major [batch, channels, plane] that is not empty, cut into tiles that each lie within one set. Sums
/// are made for each tile and then over tiles, so the shape alone decides their order.
class ChannelTiles {
 public:
  static constexpr int most_elements = 2048;

  /// With `groups` of 0 the sets are batch norm's.
  constexpr ChannelTiles(std::int64_t batch, std::int64_t channels, std::int64_t plane, std::int64_t groups)
      : batch_(batch),
        channels_(channels),
        plane_(plane),
        groups_(groups),
        images_(groups > 0 ? 1 : std::clamp<std::int64_t>(most_elements / 2 / plane, 1, 64)),
        // Even pieces, each a whole number of vectors.
        length_(16 * parts_of(parts_of(plane, parts_of(plane, most_elements)), 16)),
        pieces_(parts_of(plane, length_)) {}

  constexpr std::int64_t channels() const { return channels_; }
  constexpr std::int64_t plane() const { return plane_; }
  constexpr std::int64_t image_stride() const { return channels_ * plane_; }
  constexpr std::int64_t elements() const { return batch_ * image_stride(); }
  constexpr std::int64_t count() const { return channels_ * per_channel(); }

  constexpr ChannelTile operator[](std::int64_t index) const {
    const std::int64_t begin = index % pieces_ * length_;
    const std::int64_t channel = index / pieces_ % channels_;
    const std::int64_t image = index / pieces_ / channels_ * images_;
    return {.first = image * image_stride() + channel * plane_ + begin,
            .channel = channel,
            .set = groups_ > 0 ? image * groups_ + channel / (channels_ / groups_) : channel,
            .images = static_cast<int>(std::min(images_, batch_ - image)),
            .length = static_cast<int>(std::min(length_, plane_ - begin))};
  }

  constexpr std::int64_t per_channel() const { return parts_of(batch_, images_) * pieces_; }
  /// The index of a channel's `i`th tile.
  constexpr std::int64_t of_channel(std::int64_t channel, std::int64_t i) const {
    return (i / pieces_ * channels_ + channel) * pieces_ + i % pieces_;
  }

  constexpr std::int64_t sets() const { return groups_ > 0 ? batch_ * groups_ : channels_; }
  constexpr std::int64_t set_size() const { return elements() / sets(); }
  constexpr std::int64_t first_in_set(std::int64_t set) const {
    return set * (groups_ > 0 ? set_size() : plane_);
  }
  constexpr std::int64_t per_set() const { return count() / sets(); }
  /// The index of a set's `i`th tile.
  constexpr std::int64_t of_set(std::int64_t set, std::int64_t i) const {
    return groups_ > 0 ? set * per_set() + i : of_channel(set, i);
  }

 private:
  static constexpr std::int64_t parts_of(std::int64_t whole, std::int64_t part) {
    return (whole + part - 1) / part;
  }

  std::int64_t batch_;
  std::int64_t channels_;
  std::int64_t plane_;
  std::int64_t groups_;
  std::int64_t images_;
  std::int64_t length_;
  std::int64_t pieces_;
};

/// A set's mean is `origin + offset`, where the origin is its first element. Kept apart, they lose nothing
/// when the mean dwarfs the deviation.
template <class T>
struct SetStatistics {
  T origin;
  T offset;
  T inverse_std;

  constexpr T normalized(T x) const { return (x - origin - offset) * inverse_std; }
};

/// Of some values, less their set's origin: the mean, and the sum of squared distances from it.
template <class T>
struct TileMoments {
  T mean;
  T squares;
};

/// Of a gradient, and of its product with the normalised input.
template <class T>
struct GradientSums {
  T plain;
  T projected;
};

/// Fills `statistics`, a `SetStatistics` for each set in the compute type of `x`. With no `x` they come from
/// the running mean and variance. Otherwise those move towards the set's, where they are given.
struct ChannelStatisticsSpec {
  ChannelTiles tiles;
  Buffer x = {};
  /// Workspace: a `TileMoments` for each tile.
  Buffer partials = {};
  Buffer statistics = {};
  Buffer running_mean = {};
  Buffer running_var = {};
  /// One `i64`, whose inverse replaces `momentum`.
  Buffer batches = {};
  double momentum = 0;
  double eps = 0;

  constexpr double moved(double running, double towards) const {
    const double share = batches ? 1 / static_cast<double>(*batches.as<std::int64_t>()) : momentum;
    return (1 - share) * running + share * towards;
  }
};
HT_PRIMITIVE(ChannelStatisticsSpec);

/// out = normalised x * weight + bias. Those two are optional, and have an element for each channel.
struct ChannelNormSpec {
  ChannelTiles tiles;
  Buffer x;
  Buffer statistics;
  Buffer weight;
  Buffer bias;
  Buffer out;
};
HT_PRIMITIVE(ChannelNormSpec);

/// Each of the three gradients is optional, and `grad_x` may be `grad` or `x`.
struct ChannelNormGradSpec {
  ChannelTiles tiles;
  /// Only `set_means` and `grad_weight` need it.
  Buffer x;
  Buffer statistics;
  Buffer weight;
  Buffer grad;
  /// Workspace: a `GradientSums` for each tile. Null unless the weight or the bias gets a gradient.
  Buffer tile_sums;
  /// Workspace: those sums times the weight over the set's size, and their total for each set. Null unless
  /// `grad_x` flows through the statistics too.
  Buffer tile_means;
  Buffer set_means;
  Buffer grad_x;
  Buffer grad_weight;
  Buffer grad_bias;
};
HT_PRIMITIVE(ChannelNormGradSpec);

}  // namespace halftape
