#include <halftape/dist/group.h>
#include <halftape/dry_run.h>
#include <halftape/factories.h>

#include "core/capture.h"
#include "core/check.h"
#include "core/hash.h"

namespace halftape::dist {
namespace {

void require_the_same_layout(Group& group, const Tensors& tensors) {
  std::uint64_t layout = 0;
  for (const Tensor& tensor : tensors) layout = hash_all(layout, tensor.shape(), tensor.dtype());
  const auto mine = static_cast<std::int64_t>(layout);
  const TensorOptions beside{.device = tensors.empty() ? Device::cpu() : tensors[0].device()};
  const Tensor first = full({}, mine, beside);
  group.start_broadcast(first);
  group.wait();
  const Tensor differs = full({}, std::int64_t{first.item<std::int64_t>() != mine ? 1 : 0}, beside);
  const auto count = all_sum(group, differs).item<std::int64_t>();
  check(count == 0, "broadcast: the tensors on ", count, " of ", group.place().size,
        " ranks differ from rank 0's in number, shape or type");
}

}  // namespace

Group::Group(const Place& place) : place_(place) {
  check(place.rank >= 0 && place.rank < place.size && place.local_rank >= 0 &&
            place.local_rank < place.local_size,
        "Group: expected ranks from 0 to below their sizes, got ", place.rank, " of ", place.size, " and ",
        place.local_rank, " of ", place.local_size);
}

Tensor all_sum(Group& group, const Tensor& value) {
  Tensor total = value.detach().clone();
  if (is_dry_run()) return total;
  interrupt_capture("talks to other ranks");
  group.start_sum(total);
  group.wait();
  return total;
}

void broadcast(Group& group, const Tensors& tensors) {
  if (is_dry_run()) return;
  require_the_same_layout(group, tensors);
  for (const Tensor& tensor : tensors) {
    const Tensor dense = tensor.detach().contiguous();
    group.start_broadcast(dense);
    group.wait();
    if (!tensor.is_contiguous()) tensor.detach().copy_(dense);
    tensor.mark_modified();
  }
}

}  // namespace halftape::dist
