#include <halftape/dist/group.h>
#include <halftape/dry_run.h>

#include "autograd/node.h"
#include "core/capture.h"
#include "core/check.h"
#include "core/hash.h"
#include "dist/roll_call.h"
#include "dist/shards.h"

namespace halftape::dist {
namespace {

Collective collective_over(std::string_view op, const Tensors& tensors, const CallSite& site) {
  std::uint64_t layout = 0;
  for (const Tensor& tensor : tensors)
    layout = hash_all(layout, tensor.shape(), tensor.dtype(), tensor.device().is_cuda());
  return {op, site, layout, tensors.empty() ? Device::cpu() : tensors[0].device()};
}

}  // namespace

Group::Group(const Place& place)
    : place_(place), roll_calls_(std::make_unique<RollCalls>()), shards_(std::make_unique<ShardRegister>()) {
  check(place.rank >= 0 && place.rank < place.size && place.local_rank >= 0 &&
            place.local_rank < place.local_size,
        "Group: expected ranks from 0 to below their sizes, got ", place.rank, " of ", place.size, " and ",
        place.local_rank, " of ", place.local_size);
}

Group::~Group() = default;

void Group::start_gather(const Tensors& parts) {
  for (int owner = 0; owner < place().size; ++owner) {
    if (parts[owner].defined()) start_sum(owner == place().rank ? parts[owner] : parts[owner].zero_());
  }
}

void Group::start_scattered_sum(const Tensors& parts) {
  for (const Tensor& part : parts) {
    if (part.defined()) start_sum(part);
  }
}

Tensor all_sum(Group& group, const Tensor& value, const CallSite& site) {
  Tensor total = value.detach().clone();
  roll_call(group, collective_over("all_sum", {total}, site));
  if (is_dry_run()) return total;
  interrupt_capture("talks to other ranks");
  group.start_sum(total);
  group.wait();
  return total;
}

void broadcast(Group& group, const Tensors& tensors, const CallSite& site) {
  if (is_dry_run()) return;
  roll_call(group, collective_over("broadcast", tensors, site));
  for (const Tensor& tensor : tensors) {
    if (array_of(tensor).is_in_shards()) continue;
    const Tensor dense = tensor.detach().contiguous();
    group.start_broadcast(dense);
    group.wait();
    if (!tensor.is_contiguous()) tensor.detach().copy_(dense);
    tensor.mark_modified();
  }
}

}  // namespace halftape::dist
