#pragma once

#include <cstdint>

#include "backend/specs.h"

namespace halftape::cpu {

/// A product works down `out` this many rows at a time, and across it this many columns at a time.
inline constexpr std::int64_t band_rows = 48;
inline constexpr std::int64_t tile_columns = 256;

/// The elements of scratch that `tile_product` needs for any product up to this size.
std::int64_t tile_product_scratch(std::int64_t m, std::int64_t n, std::int64_t k);

/// One unbatched product on the calling thread. Half inputs are converted as they are packed, a cache-sized
/// tile at a time, so they cost no more than FP32 ones. `scratch` is aligned to 64 bytes.
template <class T>
void tile_product(const GemmSpec& spec, T* scratch);

/// Ends some rows of a product of at most `tile_columns`: adds the bias and the addend, and rounds once.
template <class T>
void finish_rows(const GemmSpec& spec, std::int64_t first_row, std::int64_t rows, T* sums,
                 std::int64_t sums_stride);

}  // namespace halftape::cpu
