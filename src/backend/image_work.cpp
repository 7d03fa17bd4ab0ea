#include "backend/work.h"

namespace halftape {

Work work_of(const ConvSpec& spec) {
  const std::int64_t weights = spec.groups * spec.filter_count * spec.channels * spec.window.taps();
  const double flops = spec.is_depthwise() ? 0 : times({2, spec.batch, weights, spec.window.outputs()});
  return {.matmul_flops = flops,
          .bytes = bytes_in({spec.images}, {spec.batch, spec.groups, spec.channels, spec.window.inputs()}) +
                   bytes_in({spec.filters}, {weights}) +
                   bytes_in({spec.out}, {spec.batch, spec.groups, spec.filter_count, spec.window.outputs()}),
          .wide_flops = is_half(spec.out.dtype) ? 0 : flops};
}

Work work_of(const ResampleSpec& spec) {
  return {.bytes = bytes_in({spec.source}, {spec.planes, spec.y.sources(), spec.x.sources()}) +
                   bytes_in({spec.result}, {spec.planes, spec.y.results(), spec.x.results()})};
}

Work work_of(const PadSpec& spec) {
  return {.bytes = bytes_in({spec.in}, {spec.count, spec.z.inputs, spec.y.inputs, spec.x.inputs}) +
                   bytes_in({spec.out}, {spec.count, spec.z.outputs, spec.y.outputs, spec.x.outputs})};
}

Work work_of(const UnfoldSpec& spec) {
  return {.bytes = bytes_in({spec.columns}, {spec.count, spec.channels, spec.window.taps(), spec.rows.size(),
                                             spec.window.x.outputs})};
}

Work work_of(const PoolSpec& spec) {
  return {.bytes = bytes_in({spec.in}, {spec.planes, spec.window.inputs()}) +
                   bytes_in({spec.out, spec.winners}, {spec.planes, spec.window.outputs()})};
}

Work work_of(const FoldSpec& spec) { return work_of(static_cast<const UnfoldSpec&>(spec)); }
Work work_of(const PadGradSpec& spec) { return work_of(static_cast<const PadSpec&>(spec)); }
Work work_of(const PoolGradSpec& spec) { return work_of(static_cast<const PoolSpec&>(spec)); }

}  // namespace halftape
