#include "backend/work.h"

namespace halftape {

Work work_of(const CellSpec& spec) {
  const CellSpec::Operands& all = spec.operands;
  double bytes = 0;
  for (const Matrix& operand : all.in) bytes += bytes_in({operand.buffer}, {all.rows, all.width});
  for (const Matrix& operand : all.out) bytes += bytes_in({operand.buffer}, {all.rows, all.width});
  return {0, bytes};
}

}  // namespace halftape
