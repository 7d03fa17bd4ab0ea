#include "kernels/launch.cuh"
#include "kernels/pack.cuh"

// A step of a cell is small and has many operands, so a thread takes one element and not a pack.

namespace halftape::kernels {
namespace {

template <class Cell>
__global__ void step_cell(const __grid_constant__ CellSpec::Operands all) {
  for (std::int64_t i = thread_index(); i < all.rows * all.width; i += thread_count()) {
    const std::int64_t row = i / all.width;
    const std::int64_t column = i % all.width;
    const auto y = Cell::apply(make_pack<Cell::inputs>(
        [&](int k) { return load_one<float>(all.in[k].buffer, row * all.in[k].row_stride + column); }));
#pragma unroll
    for (int k = 0; k < Cell::outputs; ++k)
      store_one(y[k], all.out[k].buffer, row * all.out[k].row_stride + column);
  }
}

template <class Cell>
void start_cell(const Queue& queue, Cell, const CellSpec::Operands& all) {
  start("recurrent cell", step_cell<Cell>, queue, thread_for_each(all.rows * all.width), all);
}

}  // namespace

void launch(const Queue& queue, const CellSpec& spec) {
  std::visit([&](auto function) { start_cell(queue, function, spec.operands); }, spec.function);
}

}  // namespace halftape::kernels
