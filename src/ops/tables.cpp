#include "ops/tables.h"

#include <halftape/ops.h>

#include "core/state.h"

namespace halftape {

std::optional<std::int64_t> slice_rows(const Tensor& table) {
  constexpr std::int64_t tile_rows = 128;
  // A narrow table's logits would outweigh its slice.
  constexpr std::int64_t most_rows = 8192;
  const Device device = table.device();
  // Slices cost a trained head one more matmul. On the CPU that buys nothing, since it has no other home.
  const bool is_large = device.is_cuda()
                            ? table.numel() >= 1 << 26
                            : table.numel() >= 1 << 23 && (is_half(table.dtype()) || !table.requires_grad());
  if (!is_large) return std::nullopt;
  return std::clamp(slice_elements(device) / table.size(1) / tile_rows * tile_rows, tile_rows, most_rows);
}

Tensor table_logits(const Tensor& x, const Tensor& table) {
  const std::optional<std::int64_t> step = slice_rows(table);
  if (!step || execution_state().grad_enabled) return linear(x, table);
  Tensors parts;
  for (std::int64_t begin = 0; begin < table.size(0); begin += *step)
    parts.push_back(linear(x, slice(table, 0, begin, begin + *step)));
  return cat(parts, -1);
}

}  // namespace halftape
