#include "random/drawing.h"

namespace halftape::programs {
namespace {}  // namespace

std::vector<CatalogOp> shape_ops() {
  using enum Elements;
  using enum Kink;
  return {};
}

}  // namespace halftape::programs
