#include <type_traits>
#include <variant>

#include "kernels/launch.cuh"
#include "kernels/pack.cuh"

// Every elementwise op, cast, fill and strided copy. A thread takes one pack of the innermost dimension.

namespace halftape::kernels {
namespace {

using Layout = MapSpec::Layout;

/// Where a pack starts in each input and, last, in the output.
struct Place {
  std::array<std::int64_t, fn::max_arity + 1> offsets{};
  std::int64_t count = 0;
};

template <int Width, int Arity>
__device__ __forceinline__ Place locate(const Layout& layout, std::int64_t pack, std::int64_t packs_per_row) {
  Place place;
  const auto advance = [&](int dim, std::int64_t index) {
#pragma unroll
    for (int i = 0; i < Arity; ++i) place.offsets[i] += index * layout.inputs[i].strides[dim];
    place.offsets[fn::max_arity] += index * layout.out.strides[dim];
  };
  // The usual flat map needs no division.
  std::int64_t row = layout.rank == 1 ? 0 : pack / packs_per_row;
  const std::int64_t column = (pack - row * packs_per_row) * Width;
  place.count = layout.sizes[0] - column;
  advance(0, column);
#pragma unroll 1
  for (int dim = 1; row != 0; ++dim) {
    const std::int64_t rest = dim + 1 == layout.rank ? 0 : row / layout.sizes[dim];
    advance(dim, row - rest * layout.sizes[dim]);
    row = rest;
  }
  return place;
}

template <int Width, class T>
__device__ __forceinline__ Pack<Width, T> fetch(const MapSpec::Operand& operand, std::int64_t at,
                                                std::int64_t count) {
  if (operand.buffer && operand.strides[0] != 0)
    return load<Width, T>(operand.buffer, at, count, 0, operand.strides[0]);
  const T value = operand.buffer ? load_one<T>(operand.buffer, at) : operand.constant<T>();
  return make_pack<Width>([&](int) { return value; });
}

template <class T, int Width>
using Operands = std::array<Pack<Width, T>, fn::max_arity>;

template <class Fn, class T, int Width>
__device__ __forceinline__ Pack<Width, T> apply_to_each(const Operands<T, Width>& in) {
  return make_pack<Width>([&](int i) { return fn::apply<Fn>(in[0][i], in[1][i], in[2][i], in[3][i]); });
}

template <class Fn>
struct OwnKernel {
  static constexpr int arity = Fn::arity;

  template <class T, int Width>
  __device__ __forceinline__ static Pack<Width, T> apply(const Operands<T, Width>& in, int /*functor*/) {
    return apply_to_each<Fn, T, Width>(in);
  }
};

/// For the functors that are `fn::Shared`. It halves their list until one is left, and the whole grid takes
/// the same branches.
struct SharedKernel {
  static constexpr int arity = fn::max_arity;

  template <class T, int Width, int Begin = 0, int End = std::variant_size_v<fn::Functor>>
  __device__ __forceinline__ static Pack<Width, T> apply(const Operands<T, Width>& in, int functor) {
    using Fn = std::variant_alternative_t<Begin, fn::Functor>;
    constexpr int middle = (Begin + End) / 2;
    if constexpr (middle > Begin)
      return functor < middle ? apply<T, Width, Begin, middle>(in, functor)
                              : apply<T, Width, middle, End>(in, functor);
    else if constexpr (Fn::shares_kernel && (Fn::takes_integers || std::is_floating_point_v<T>))
      return apply_to_each<Fn, T, Width>(in);
    else
      return {};
  }
};

template <class Kernel, class T, int Width>
__global__ void map(const __grid_constant__ Layout layout, std::int64_t packs_per_row, int functor) {
  for (std::int64_t pack = thread_index(); pack < layout.rows * packs_per_row; pack += thread_count()) {
    const Place place = locate<Width, Kernel::arity>(layout, pack, packs_per_row);
    Operands<T, Width> in{};
#pragma unroll
    for (int i = 0; i < Kernel::arity; ++i)
      in[i] = fetch<Width, T>(layout.inputs[i], place.offsets[i], place.count);
    store(Kernel::template apply<T, Width>(in, functor), layout.out.buffer, place.offsets[fn::max_arity],
          place.count, layout.out.strides[0]);
  }
}

template <class Kernel, class T, int Width>
void start_map(const Queue& queue, const MapSpec& spec) {
  const std::int64_t packs_per_row = ceil_div(spec.layout.sizes[0], Width);
  start("an elementwise op", map<Kernel, T, Width>, queue, thread_for_each(spec.layout.rows * packs_per_row),
        spec.layout, packs_per_row, static_cast<int>(spec.functor.index()));
}

bool streams_only_halves(const Layout& layout) {
  return is_half(layout.out.buffer.dtype) &&
         std::ranges::all_of(layout.inputs, [](const MapSpec::Operand& input) {
           return input.strides[0] == 0 || is_half(input.buffer.dtype);
         });
}

}  // namespace

void launch(const Queue& queue, const MapSpec& spec) {
  std::visit(
      [&]<class Fn>(Fn) {
        using Kernel = std::conditional_t<Fn::shares_kernel, SharedKernel, OwnKernel<Fn>>;
        if constexpr (Fn::takes_integers) {
          if (spec.compute == DType::i64) return start_map<Kernel, std::int64_t, 1>(queue, spec);
        }
        if (streams_only_halves(spec.layout)) return start_map<Kernel, float, 8>(queue, spec);
        start_map<Kernel, float, 4>(queue, spec);
      },
      spec.functor);
}

}  // namespace halftape::kernels
