#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

// A warp takes a strip of 32 pairs of one token. Each lane works out one pair's angle for all the heads. Then
// the lanes spread over the strip's packs and over several heads at once.

namespace halftape::kernels {
namespace {

template <int Width>
__global__ void rotary(const __grid_constant__ RotarySpec spec, std::int64_t strips) {
  constexpr int packs = warp_size / Width;
  for (std::int64_t task = warp_index(); task < spec.batch * spec.length * strips; task += warp_count()) {
    const std::int64_t token = task / strips;
    const std::int64_t strip = task % strips * warp_size;
    const float frequency =
        strip + lane() < spec.pairs ? load_one<float>(spec.frequencies, strip + lane()) : 0;
    float lane_sin = 0;
    float lane_cos = 0;
    sincosf(load_one<float>(spec.position(token), 0) * frequency, &lane_sin, &lane_cos);

    const int in_strip = lane() % packs * Width;
    const auto share = [&](float value) {
      return make_pack<Width>([&](int i) { return __shfl_sync(all_lanes, value, in_strip + i); });
    };
    const Pack<Width> cosines = share(lane_cos * static_cast<float>(spec.cos_scale));
    const Pack<Width> sines = share(lane_sin * static_cast<float>(spec.sin_scale));

    const Buffer x = spec.first_head(token);
    const std::int64_t column = strip + in_strip;
    const std::int64_t count = spec.pairs - column;
    for (std::int64_t head = lane() / packs; count > 0 && head < spec.heads; head += warp_size / packs) {
      const std::int64_t from = head * spec.x.head_stride + column;
      const std::int64_t to = (token * spec.heads + head) * 2 * spec.pairs + column;
      const Pack<Width> low = load<Width>(x, from, count);
      const Pack<Width> high = load<Width>(x, from + spec.pairs, count);
      store(make_pack<Width>([&](int i) { return low[i] * cosines[i] - high[i] * sines[i]; }), spec.out, to,
            count);
      store(make_pack<Width>([&](int i) { return high[i] * cosines[i] + low[i] * sines[i]; }), spec.out,
            to + spec.pairs, count);
    }
  }
}

}  // namespace

void launch(const Queue& queue, const RotarySpec& spec) {
  const std::int64_t strips = ceil_div(spec.pairs, warp_size);
  start("rotary_embedding", is_half(spec.out.dtype) ? rotary<8> : rotary<4>, queue,
        warp_for_each(spec.batch * spec.length * strips), spec, strips);
}

}  // namespace halftape::kernels
