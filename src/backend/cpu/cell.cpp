#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

template <class Cell, class T>
void run_cell_on_row(const CellSpec::Operands& all, std::int64_t row) {
  constexpr std::int64_t block = 256;
  alignas(64) std::array<std::array<T, block>, Cell::inputs> in;
  alignas(64) std::array<std::array<T, block>, Cell::outputs> out;
  for (std::int64_t first = 0; first < all.width; first += block) {
    const std::int64_t count = std::min(block, all.width - first);
    for (int k = 0; k < Cell::inputs; ++k) load(all.in[k].at(row, first).buffer, count, in[k].data());
    for (std::int64_t i = 0; i < count; ++i) {
      std::array<T, Cell::inputs> x;
#pragma GCC unroll 16
      for (int k = 0; k < Cell::inputs; ++k) x[k] = in[k][i];
      const std::array<T, Cell::outputs> y = Cell::apply(x);
#pragma GCC unroll 16
      for (int k = 0; k < Cell::outputs; ++k) out[k][i] = y[k];
    }
    for (int k = 0; k < Cell::outputs; ++k) store(out[k].data(), count, all.out[k].at(row, first).buffer);
  }
}

}  // namespace

void run(const CellSpec& spec) {
  const CellSpec::Operands& all = spec.operands;
  const auto run_function = [&]<class Cell>(Cell) {
    with_real_type(all.in[0].buffer.dtype, [&]<class T>(T) {
      parallel_for(all.rows, all.width * (Cell::inputs + Cell::outputs),
                   [&](std::int64_t row) { run_cell_on_row<Cell, T>(all, row); });
    });
  };
  std::visit(run_function, spec.function);
}

}  // namespace halftape::cpu
