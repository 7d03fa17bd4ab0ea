#pragma once

#include <halftape/tensor.h>

namespace halftape::nn {

/// An empty FP32 tensor that stands for one of this shape, in which -1 is any size.
Tensor make_lazy(const Shape& shape);
/// What a lazy tensor stands for, or any other tensor's shape.
const Shape& declared_shape(const Tensor& tensor);
bool matches_declared(const Shape& shape, const Shape& declared);

}  // namespace halftape::nn
