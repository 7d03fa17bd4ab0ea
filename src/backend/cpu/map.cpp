#include <algorithm>
#include <array>
#include <numeric>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

/// Elements converted at a time: few enough that all operands stay in the first-level cache.
constexpr std::int64_t run_length = 1024;

template <class T>
using Loop = void (*)(const T* a, const T* b, const T* c, const T* d, T* out, std::int64_t count);

/// The only code that is built for each functor.
template <class Fn, class T>
void loop(const T* a, const T* b, const T* c, const T* d, T* out, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out[i] = fn::apply<Fn>(a[i], b[i], c[i], d[i]);
}

Buffer locate(const MapSpec::Layout& layout, const MapSpec::Operand& operand, std::int64_t row,
              std::int64_t column) {
  std::int64_t offset = column * operand.strides[0];
  for (int dim = 1; dim < layout.rank; row /= layout.sizes[dim++]) {
    offset += row % layout.sizes[dim] * operand.strides[dim];
  }
  return operand.buffer + offset;
}

template <class T>
const T* fetch(const MapSpec::Layout& layout, const MapSpec::Operand& operand, std::int64_t row,
               std::int64_t column, std::int64_t count, T* scratch) {
  T value = operand.constant<T>();
  if (operand.buffer) {
    const Buffer first = locate(layout, operand, row, column);
    if (operand.strides[0] != 0) return view(first, count, scratch, operand.strides[0]);
    load(first, 1, &value);
  }
  std::fill_n(scratch, count, value);
  return scratch;
}

/// With no `body` this is a cast, and the loads and stores are all the work.
template <class T>
void map(const MapSpec::Layout& layout, int arity, Loop<T> body) {
  const std::int64_t runs_per_row = ceil_div(layout.sizes[0], run_length);
  parallel_for(layout.rows * runs_per_row, std::min(layout.sizes[0], run_length), [&](std::int64_t task) {
    const std::int64_t row = task / runs_per_row;
    const std::int64_t column = task % runs_per_row * run_length;
    const std::int64_t count = std::min(run_length, layout.sizes[0] - column);
    const Buffer out = locate(layout, layout.out, row, column);

    alignas(64) std::array<std::array<T, run_length>, fn::max_arity + 1> scratch;
    T* result =
        out.dtype == dtype_of<T>() && layout.out.strides[0] == 1 ? out.as<T>() : scratch.back().data();
    const T* values = fetch(layout, layout.inputs[0], row, column, count, body ? scratch[0].data() : result);
    if (body) {
      const auto input = [&](int i) {
        return i < arity ? fetch(layout, layout.inputs[i], row, column, count, scratch[i].data()) : values;
      };
      body(values, input(1), input(2), input(3), result, count);
      values = result;
    }
    if (values != out.data) store(values, count, out, layout.out.strides[0]);
  });
}

}  // namespace

void run(const CountingSpec& spec) {
  parallel_for(ceil_div(spec.count, run_length), run_length, [&](std::int64_t task) {
    const std::int64_t first = task * run_length;
    std::array<std::int64_t, run_length> values;
    std::iota(values.begin(), values.end(), first);
    store(values.data(), std::min(run_length, spec.count - first), spec.out + first);
  });
}

void run(const MapSpec& spec) {
  std::visit(
      [&]<class Fn>(Fn) {
        const auto with_type = [&]<class T>(T) {
          map<T>(spec.layout, Fn::arity, std::is_same_v<Fn, fn::Identity> ? nullptr : loop<Fn, T>);
        };
        if constexpr (Fn::takes_integers)
          with_compute_type(spec.compute, with_type);
        else
          with_real_type(spec.compute, with_type);
      },
      spec.functor);
}

}  // namespace halftape::cpu
