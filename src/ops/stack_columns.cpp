#include <halftape/ops.h>
#include <halftape/scan.h>

#include "core/check.h"

namespace halftape {

Tensors detail::stack_columns(std::vector<Tensors> rows) {
  const Tensors first = rows.front();
  std::vector<Tensors> columns(first.size());
  for (Tensors& row : rows) {
    const std::size_t step = &row - rows.data();
    check(row.size() == first.size(), "scan_outputs: step ", step, " gave ", row.size(),
          " tensors, but step 0 gave ", first.size());
    for (std::size_t i = 0; i < row.size(); ++i) {
      check(row[i].defined(), "scan_outputs: step ", step, " gave an undefined tensor");
      check(row[i].shape() == first[i].shape(), "scan_outputs: step ", step, " gave shape ", row[i].shape(),
            ", but step 0 gave ", first[i].shape());
      columns[i].push_back(unsqueeze(std::exchange(row[i], {}), 0));
    }
  }
  Tensors stacked;
  for (Tensors& column : columns) stacked.push_back(cat(std::exchange(column, {})));
  return stacked;
}

}  // namespace halftape
