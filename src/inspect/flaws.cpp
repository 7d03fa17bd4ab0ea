#include "inspect/flaws.h"

#include <algorithm>
#include <cmath>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/dry.h"
#include "inspect/index.h"

namespace halftape {

Flaws::Flaws(const Array& array) : layout_(array.on(nullptr)) {
  if (dry_state != nullptr || !array.defined() || !is_floating(array.dtype())) return;
  // A finite sum clears them all, and is one number to fetch.
  const Array sum = arrays::sum_to(array, {}, promote_types(array.dtype(), DType::f32));
  if (std::isfinite(make_tensor(sum).item<double>())) return;
  const std::vector<double> values = make_tensor(array).to_vector<double>();
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (!std::isfinite(values[i])) (std::isnan(values[i]) ? nans_ : infinities_).push_back(i);
  }
}

void Flaws::excuse_infinities_of(const Array& input) {
  if (!input.defined()) return;
  const bool lines_up = broadcasts_to(input.shape(), layout_.shape());
  const std::vector<std::int64_t> given =
      Flaws(lines_up ? input.expanded(layout_.shape()) : input).infinities_;
  std::erase_if(infinities_, [&](std::int64_t position) {
    return lines_up ? std::ranges::binary_search(given, position) : !given.empty();
  });
}

std::string Flaws::in(const std::string& what) const {
  const std::vector<std::int64_t>& worst = has_nan() ? nans_ : infinities_;
  const Shape& shape = layout_.shape();
  return concat(has_nan() ? "NaN" : "infinity", " in ", worst.size(), " of the ", shape.numel(),
                " elements of ", what, " (", layout_.dtype(), ' ', shape,
                shape.empty() ? "" : concat(", first at ", index_at(shape, worst[0])),
                layout_.dtype() == DType::f16 && !has_nan() ? "; f16 ends at 65504)" : ")");
}

}  // namespace halftape
