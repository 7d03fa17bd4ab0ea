#include <algorithm>
#include <array>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {

void run(const RandomSpec& spec) {
  static constexpr std::int64_t run_length = 1024;
  with_real_type(spec.out.dtype, [&]<class T>(T) {
    parallel_for(ceil_div(spec.count, run_length), run_length, [&](std::int64_t task) {
      const std::int64_t first = task * run_length;
      const std::int64_t count = std::min(spec.count - first, run_length);
      std::array<T, run_length> values;
      for (std::int64_t i = 0; i < count; i += 4)
        std::ranges::copy(spec.values<T>((first + i) / 4), &values[i]);
      if (spec.in) {
        std::array<T, run_length> scratch;
        const T* in = view(spec.in + first, count, scratch.data());
        std::transform(in, in + count, values.begin(), values.begin(), std::multiplies<>());
      }
      store(values.data(), count, spec.out + first);
    });
  });
}

}  // namespace halftape::cpu
