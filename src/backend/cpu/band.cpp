#include <cstring>

#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {

void run(const BandSpec& spec) {
  const std::size_t size = size_of(spec.out.dtype);
  parallel_for(spec.matrices * spec.rows, spec.columns, [&](std::int64_t row) {
    const std::int64_t begin = spec.begin(row);
    const std::int64_t end = spec.end(row);
    const Buffer out = spec.out + row * spec.columns;
    std::memset(out.data, 0, begin * size);
    std::memmove((out + begin).data, (spec.in + (row * spec.columns + begin)).data, (end - begin) * size);
    std::memset((out + end).data, 0, (spec.columns - end) * size);
  });
}

}  // namespace halftape::cpu
