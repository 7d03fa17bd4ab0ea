#include "backend/work.h"

namespace halftape {

Work work_of(const GatherSpec& spec) {
  return {.bytes = bytes_in({spec.table, spec.items}, {spec.places, spec.run.size}) +
                   bytes_in({spec.index}, {spec.index_count})};
}

Work work_of(const ScatterSpec& spec) {
  const std::int64_t reached = std::min(spec.along.size, spec.limit);
  return {.bytes = bytes_in({spec.items}, {spec.places, spec.along.size, spec.run.size}) +
                   bytes_in({spec.table}, {2, spec.places, reached, spec.run.size}) +
                   bytes_in({spec.index, spec.order}, {spec.index_count})};
}

Work work_of(const SortSpec& spec) {
  return {.bytes = bytes_in({spec.in}, {spec.rows(), spec.length}) +
                   bytes_in({spec.positions}, {spec.rows(), spec.kept})};
}

Work work_of(const CumsumSpec& spec) {
  return {.bytes = bytes_in({spec.in, spec.out}, {spec.outer, spec.length, spec.inner})};
}

Work work_of(const BandSpec& spec) {
  return {.bytes = bytes_in({spec.in, spec.out}, {spec.matrices, spec.rows, spec.columns})};
}

}  // namespace halftape
