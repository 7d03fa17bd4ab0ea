#pragma once

#include <initializer_list>

#include "array/array.h"
#include "backend/specs.h"

// Arithmetic on whole arrays, off the tape: what ops and their gradients are written in.

namespace halftape::arrays {

/// An array, which must outlive this, or a number.
struct MapInput {
  MapInput(const Array& source) : array(&source) {}
  MapInput(Scalar number) : scalar(number) {}
  template <class T>
  requires std::is_arithmetic_v<T> MapInput(T number) : scalar(number) {}

  const Array* array = nullptr;
  Scalar scalar;
};

using MapInputs = std::initializer_list<MapInput>;

/// How many of its rows should go to a kernel at once: any number, unless it is away.
std::int64_t rows_per_visit(const Array& array);

/// The inputs broadcast to `out`, and may be `out` itself.
void map_into(const Array& out, fn::Functor functor, MapInputs inputs);
/// Into a new array, of the shape that the inputs broadcast to. At least one of them is an array.
Array map(fn::Functor functor, DType dtype, MapInputs inputs);

void fill(const Array& out, Scalar value);
Array full(const Shape& shape, Scalar value, DType dtype, Device device,
           MemoryCategory category = MemoryCategory::activations);
/// Converts and broadcasts, on one device.
void copy(const Array& out, const Array& source);
/// A row-major copy in `dtype`.
Array clone(const Array& source, DType dtype, MemoryCategory category = MemoryCategory::activations);

// These return `source` itself when it is already what is asked for.
Array cast(const Array& source, DType dtype);
Array contiguous(const Array& source);
Array contiguous(const Array& source, DType dtype);
Array reshape(const Array& source, const Shape& shape);
/// From a GPU to the CPU, this waits for the device.
Array to_device(const Array& source, Device device, MemoryCategory category = MemoryCategory::activations);

/// Of a contiguous array on the CPU. 0 in a dry run.
std::uint64_t hash_of_values(const Array& values);

/// `spare` itself if nothing else can see it and it has that type; else a new array of its shape.
Array reuse_or_empty(const Array& spare, DType dtype, MemoryCategory category = MemoryCategory::activations);

/// Reduces `dims`, which are distinct and ascending, to size 1.
Array reduce(ReduceSpec::Kind kind, const Array& source, const Dims& dims, DType dtype, double scale = 1,
             MemoryCategory category = MemoryCategory::activations);
/// Undoes a broadcast from `shape`.
Array sum_to(const Array& source, const Shape& shape, DType dtype,
             MemoryCategory category = MemoryCategory::activations);

struct GemmOptions {
  Array bias = {};
  /// Added to the product. It has the shape and type of `out`, and may be `out` itself.
  Array addend = {};
  /// Gets the sum of each row of `a`, which is a matrix. It has the type of `out`, and excludes a bias.
  Array row_sums = {};
  /// These two are as in `GemmSpec`. With a factor, no size may be 0.
  double scale = 1;
  Array factor = {};
};

/// out = a b, for matrices or equal batches of them. See `GemmSpec` for the types; here a half `b` may meet
/// an FP32 `a` on any device.
void gemm(const Array& out, const Array& a, const Array& b, const GemmOptions& options = {});

}  // namespace halftape::arrays
