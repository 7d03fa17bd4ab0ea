#include "backend/work.h"

namespace halftape {

Work work_of(const UnfoldSpec& spec) {
  return {.bytes = bytes_in({spec.columns}, {spec.count, spec.channels, spec.window.taps(), spec.rows.size(),
                                             spec.window.x.outputs})};
}

Work work_of(const PoolSpec& spec) {
  return {.bytes = bytes_in({spec.in}, {spec.planes, spec.window.inputs()}) +
                   bytes_in({spec.out, spec.winners}, {spec.planes, spec.window.outputs()})};
}

Work work_of(const FoldSpec& spec) { return work_of(static_cast<const UnfoldSpec&>(spec)); }
Work work_of(const PoolGradSpec& spec) { return work_of(static_cast<const PoolSpec&>(spec)); }

}  // namespace halftape
