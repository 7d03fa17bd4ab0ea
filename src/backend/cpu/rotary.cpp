#include <cmath>

#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

template <class T>
void rotate_token(const RotarySpec& spec, std::int64_t token, T* scratch) {
  const std::int64_t pairs = spec.pairs;
  Row<T> cosines(scratch, pairs);
  Row<T> sines(scratch + pairs, pairs);
  Row<T> turned(scratch + 2 * pairs, 2 * pairs);
  T* spare = scratch + 4 * pairs;

  T position = 0;
  load(spec.position(token), 1, &position);
  const T* frequencies = view(spec.frequencies, pairs, spare);
  for (std::int64_t i = 0; i < pairs; ++i) {
    const T angle = position * frequencies[i];
    cosines[i] = std::cos(angle) * static_cast<T>(spec.cos_scale);
    sines[i] = std::sin(angle) * static_cast<T>(spec.sin_scale);
  }

  const Buffer first_head = spec.first_head(token);
  for (std::int64_t head = 0; head < spec.heads; ++head) {
    const ConstRow<T> x = view_row(first_head + head * spec.x.head_stride, 0, 2 * pairs, spare);
    turned.head(pairs) = x.head(pairs) * cosines - x.tail(pairs) * sines;
    turned.tail(pairs) = x.tail(pairs) * cosines + x.head(pairs) * sines;
    store_row(turned, spec.out, token * spec.heads + head);
  }
}

}  // namespace

void run(const RotarySpec& spec) {
  with_real_type(spec.out.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.batch * spec.length, 2 * spec.heads * spec.pairs, 6 * spec.pairs,
                                 [&](std::int64_t token, T* scratch) { rotate_token(spec, token, scratch); });
  });
}

}  // namespace halftape::cpu
