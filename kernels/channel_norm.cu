#include <bit>

#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

// Batch norm and group norm. A *team* of neighbouring lanes takes each tile: a warp for a large plane, down
// to one lane for a plane of one element. Neighbouring teams take neighbouring channels, so a warp's accesses
// are together either way. Only a team's leader reads what the tile's elements share.

namespace halftape::kernels {
namespace {

template <int Width>
class TileTeam {
 public:
  /// A team past the last tile gets an empty one, since it still takes part in its warp's shuffles.
  __device__ __forceinline__ TileTeam(const ChannelTiles& tiles, std::int64_t index, int lanes)
      : index_(index),
        tile_(index < tiles.count() ? tiles[index] : ChannelTile{}),
        image_stride_(tiles.image_stride()),
        lanes_(lanes),
        rank_(lane() & (lanes - 1)) {}

  __device__ std::int64_t index() const { return index_; }
  __device__ const ChannelTile& tile() const { return tile_; }
  __device__ bool leads() const { return rank_ == 0 && tile_.images > 0; }

  __device__ __forceinline__ float shared_value(Buffer optional, std::int64_t at, float otherwise) const {
    const float value = optional && leads() ? load_one<float>(optional, at) : otherwise;
    return __shfl_sync(all_lanes, value, lane() - rank_);
  }

  __device__ __forceinline__ float shared_float(Buffer optional, std::int64_t at) const {
    return shared_value({optional.data, DType::f32}, at, 0);
  }

  __device__ __forceinline__ SetStatistics<float> statistics(Buffer all) const {
    const std::int64_t at = 3 * tile_.set;
    return {shared_float(all, at), shared_float(all, at + 1), shared_float(all, at + 2)};
  }

  /// Calls `body(offset, elements)` for each of this lane's packs.
  template <class Body>
  __device__ __forceinline__ void for_each_pack(const Body& body) const {
    for (int image = 0; image < tile_.images; ++image) {
      for (int at = rank_ * Width; at < tile_.length; at += lanes_ * Width)
        body(tile_.first + image * image_stride_ + at, std::min(tile_.length - at, int{Width}));
    }
  }

 private:
  std::int64_t index_;
  ChannelTile tile_;
  std::int64_t image_stride_;
  int lanes_;
  int rank_;
};

template <int Width, class Body>
__device__ __forceinline__ void for_each_team(const ChannelTiles& tiles, int lanes, const Body& body) {
  const int teams = warp_size / lanes;
  const std::int64_t count = tiles.count();
  for (std::int64_t first = warp_index() * teams; first < count; first += warp_count() * teams)
    body(TileTeam<Width>(tiles, first + lane() / lanes, lanes));
}

/// Chan's update, which never subtracts one large sum from another.
struct CountedMoments {
  float count = 0;
  float mean = 0;
  float squares = 0;

  __device__ __forceinline__ void merge(const CountedMoments& other) {
    const float share = other.count / fmaxf(count + other.count, 1);
    const float distance = other.mean - mean;
    mean += distance * share;
    squares += other.squares + distance * count * share * distance;
    count += other.count;
  }
};

template <int Width>
__global__ void channel_tile_moments(const ChannelStatisticsSpec spec, int lanes) {
  for_each_team<Width>(spec.tiles, lanes, [&](const TileTeam<Width>& team) {
    const float origin = team.shared_value(spec.x, spec.tiles.first_in_set(team.tile().set), 0);
    CountedMoments moments;
    team.for_each_pack([&](std::int64_t at, int count) {
      const Pack<Width> x = load<Width>(spec.x, at, count, origin);
      const auto size = static_cast<float>(count);
      const float mean = fold(make_pack<Width>([&](int i) { return x[i] - origin; }), Sum{}) / size;
      const Pack<Width> centred =
          make_pack<Width>([&](int i) { return i < count ? x[i] - origin - mean : 0; });
      moments.merge(
          {size, mean, fold(make_pack<Width>([&](int i) { return centred[i] * centred[i]; }), Sum{})});
    });
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      const auto theirs = [&](float value) { return __shfl_xor_sync(all_lanes, value, distance); };
      moments.merge({theirs(moments.count), theirs(moments.mean), theirs(moments.squares)});
    }
    if (team.leads()) spec.partials.as<float2>()[team.index()] = {moments.mean, moments.squares};
  });
}

/// The sums of `term(i)`'s two parts, for `i` below `count`. The whole warp takes part.
template <class Term>
__device__ __forceinline__ double2 warp_totals(std::int64_t count, const Term& term) {
  double2 total{0, 0};
  for (std::int64_t i = lane(); i < count; i += warp_size) {
    const double2 part = term(i);
    total = {total.x + part.x, total.y + part.y};
  }
  return {warp_reduce(total.x, Sum{}), warp_reduce(total.y, Sum{})};
}

__global__ void channel_set_statistics(const ChannelStatisticsSpec spec) {
  const ChannelTiles& tiles = spec.tiles;
  for (std::int64_t set = warp_index(); set < tiles.sets(); set += warp_count()) {
    const double2 sums = warp_totals(tiles.per_set(), [&](std::int64_t i) {
      const std::int64_t index = tiles.of_set(set, i);
      const float2 moments = spec.partials.as<float2>()[index];
      const double sum = static_cast<double>(moments.x) * tiles[index].size();
      return double2{sum, moments.y + sum * moments.x};
    });
    if (lane() != 0) continue;
    const auto size = static_cast<double>(tiles.set_size());
    const double offset = sums.x / size;
    const double variance = std::max(sums.y / size - offset * offset, 0.0);
    const auto origin = load_one<float>(spec.x, tiles.first_in_set(set));
    spec.statistics.as<SetStatistics<float>>()[set] = {origin, static_cast<float>(offset),
                                                       1 / sqrtf(static_cast<float>(variance + spec.eps))};
    const auto move = [&](Buffer running, double towards) {
      if (running)
        store_one(static_cast<float>(spec.moved(load_one<float>(running, set), towards)), running, set);
    };
    move(spec.running_mean, origin + offset);
    move(spec.running_var, variance * size / (size - 1));
  }
}

__global__ void channel_running_statistics(const ChannelStatisticsSpec spec) {
  for (std::int64_t set = thread_index(); set < spec.tiles.sets(); set += thread_count()) {
    const float variance = load_one<float>(spec.running_var, set) + static_cast<float>(spec.eps);
    spec.statistics.as<SetStatistics<float>>()[set] = {load_one<float>(spec.running_mean, set), 0,
                                                       1 / sqrtf(variance)};
  }
}

template <int Width>
__global__ void channel_norm(const ChannelNormSpec spec, int lanes) {
  for_each_team<Width>(spec.tiles, lanes, [&](const TileTeam<Width>& team) {
    const SetStatistics<float> statistics = team.statistics(spec.statistics);
    const float weight = team.shared_value(spec.weight, team.tile().channel, 1);
    const float bias = team.shared_value(spec.bias, team.tile().channel, 0);
    team.for_each_pack([&](std::int64_t at, int count) {
      const Pack<Width> x = load<Width>(spec.x, at, count);
      store(make_pack<Width>([&](int i) { return statistics.normalized(x[i]) * weight + bias; }), spec.out,
            at, count);
    });
  });
}

template <int Width>
__global__ void channel_tile_gradient_sums(const ChannelNormGradSpec spec, int lanes) {
  for_each_team<Width>(spec.tiles, lanes, [&](const TileTeam<Width>& team) {
    const SetStatistics<float> statistics = team.statistics(spec.statistics);
    GradientSums<float> sums{};
    team.for_each_pack([&](std::int64_t at, int count) {
      const Pack<Width> grad = load<Width>(spec.grad, at, count);
      sums.plain += fold(grad, Sum{});
      if (!spec.x) return;
      const Pack<Width> x = load<Width>(spec.x, at, count, statistics.origin);
      sums.projected +=
          fold(make_pack<Width>([&](int i) { return grad[i] * statistics.normalized(x[i]); }), Sum{});
    });
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      sums.plain += __shfl_xor_sync(all_lanes, sums.plain, distance);
      sums.projected += __shfl_xor_sync(all_lanes, sums.projected, distance);
    }
    if (!team.leads()) return;
    if (spec.tile_sums) spec.tile_sums.as<float2>()[team.index()] = {sums.plain, sums.projected};
    if (!spec.tile_means) return;
    const float weight = spec.weight ? load_one<float>(spec.weight, team.tile().channel) : 1;
    const float share = weight / static_cast<float>(spec.tiles.set_size());
    spec.tile_means.as<float2>()[team.index()] = {sums.plain * share, sums.projected * share};
  });
}

__device__ __forceinline__ double2 widened_sums(Buffer sums, std::int64_t index) {
  const float2 pair = sums.as<float2>()[index];
  return {pair.x, pair.y};
}

__global__ void channel_parameter_gradients(const ChannelNormGradSpec spec) {
  const ChannelTiles& tiles = spec.tiles;
  for (std::int64_t channel = warp_index(); channel < tiles.channels(); channel += warp_count()) {
    const double2 total = warp_totals(tiles.per_channel(), [&](std::int64_t i) {
      return widened_sums(spec.tile_sums, tiles.of_channel(channel, i));
    });
    if (lane() == 0 && spec.grad_bias) store_one(static_cast<float>(total.x), spec.grad_bias, channel);
    if (lane() == 0 && spec.grad_weight) store_one(static_cast<float>(total.y), spec.grad_weight, channel);
  }
}

__global__ void channel_set_gradient_means(const ChannelNormGradSpec spec) {
  const ChannelTiles& tiles = spec.tiles;
  for (std::int64_t set = warp_index(); set < tiles.sets(); set += warp_count()) {
    const double2 total = warp_totals(
        tiles.per_set(), [&](std::int64_t i) { return widened_sums(spec.tile_means, tiles.of_set(set, i)); });
    if (lane() == 0)
      spec.set_means.as<float2>()[set] = {static_cast<float>(total.x), static_cast<float>(total.y)};
  }
}

template <int Width>
__global__ void channel_input_gradient(const ChannelNormGradSpec spec, int lanes) {
  for_each_team<Width>(spec.tiles, lanes, [&](const TileTeam<Width>& team) {
    const SetStatistics<float> statistics = team.statistics(spec.statistics);
    const float weight = team.shared_value(spec.weight, team.tile().channel, 1);
    const float mean = team.shared_float(spec.set_means, 2 * team.tile().set);
    const float projection = team.shared_float(spec.set_means, 2 * team.tile().set + 1);
    team.for_each_pack([&](std::int64_t at, int count) {
      const Pack<Width> grad = load<Width>(spec.grad, at, count);
      Pack<Width> result = make_pack<Width>([&](int i) { return grad[i] * weight - mean; });
      if (spec.set_means) {
        const Pack<Width> x = load<Width>(spec.x, at, count);
        result =
            make_pack<Width>([&](int i) { return result[i] - statistics.normalized(x[i]) * projection; });
      }
      store(make_pack<Width>([&](int i) { return result[i] * statistics.inverse_std; }), spec.grad_x, at,
            count);
    });
  });
}

/// Starts the wide kernel on half types whose planes keep its packs aligned, and otherwise the narrow one.
template <class Spec>
void start_teams(const char* name, void (*narrow)(Spec, int), void (*wide)(Spec, int), const Queue& queue,
                 const Spec& spec, DType dtype) {
  const bool is_wide = is_half(dtype) && spec.tiles.plane() % 8 == 0;
  const auto packs = static_cast<unsigned>(ceil_div(spec.tiles[0].length, is_wide ? 8 : 4));
  const int lanes = std::min(static_cast<int>(std::bit_ceil(packs)), warp_size);
  start(name, is_wide ? wide : narrow, queue, thread_for_each(spec.tiles.count() * lanes), spec, lanes);
}

}  // namespace

void launch(const Queue& queue, const ChannelStatisticsSpec& spec) {
  const char* name = "a norm's statistics";
  if (!spec.x)
    return start(name, channel_running_statistics, queue, thread_for_each(spec.tiles.sets()), spec);
  start_teams(name, channel_tile_moments<4>, channel_tile_moments<8>, queue, spec, spec.x.dtype);
  start(name, channel_set_statistics, queue, warp_for_each(spec.tiles.sets()), spec);
}

void launch(const Queue& queue, const ChannelNormSpec& spec) {
  start_teams("a norm of channels", channel_norm<4>, channel_norm<8>, queue, spec, spec.x.dtype);
}

void launch(const Queue& queue, const ChannelNormGradSpec& spec) {
  const char* name = "a norm's gradient";
  const DType dtype = (spec.x ? spec.x : spec.grad).dtype;
  if (spec.tile_sums || spec.tile_means)
    start_teams(name, channel_tile_gradient_sums<4>, channel_tile_gradient_sums<8>, queue, spec, dtype);
  if (spec.tile_sums)
    start(name, channel_parameter_gradients, queue, warp_for_each(spec.tiles.channels()), spec);
  if (spec.set_means) start(name, channel_set_gradient_means, queue, warp_for_each(spec.tiles.sets()), spec);
  if (spec.grad_x)
    start_teams(name, channel_input_gradient<4>, channel_input_gradient<8>, queue, spec, dtype);
}

}  // namespace halftape::kernels
