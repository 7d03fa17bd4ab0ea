#include "backend/work.h"

namespace halftape {

Work work_of(const ChannelStatisticsSpec& spec) {
  return {.bytes = bytes_in({spec.x}, {spec.tiles.elements()})};
}

Work work_of(const ChannelNormSpec& spec) {
  return {.bytes = bytes_in({spec.x, spec.out}, {spec.tiles.elements()})};
}

/// One pass for the sums, and one for the input's gradient, which depends on them.
Work work_of(const ChannelNormGradSpec& spec) {
  const std::int64_t elements = spec.tiles.elements();
  const double sums = spec.tile_sums || spec.tile_means ? bytes_in({spec.x, spec.grad}, {elements}) : 0;
  const double input = bytes_in({spec.set_means ? spec.x : Buffer(), spec.grad, spec.grad_x}, {elements});
  return {.bytes = sums + (spec.grad_x ? input : 0)};
}

}  // namespace halftape
