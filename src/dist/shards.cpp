#include "dist/shards.h"

#include <halftape/factories.h>

#include <algorithm>
#include <array>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/dry.h"
#include "core/observer.h"
#include "dist/roll_call.h"

namespace halftape::dist {
namespace {

/// What rank 0 asks of the others in `on_first_rank`: some bytes of a storage, or nothing more.
struct Request {
  static constexpr std::int64_t done = -1;

  std::int64_t storage = done;
  ByteRange range = {};
};

/// Returns rank 0's.
Request pass_on(Group& group, const Request& own) {
  const std::vector words{own.storage, static_cast<std::int64_t>(own.range.begin),
                          static_cast<std::int64_t>(own.range.end)};
  const Device device = group.always_takes_cpu_tensors() ? Device::cpu() : group.shards().device;
  const Tensor message = from_vector(words, {3}, {.device = device});
  group.start_broadcast(message);
  group.wait();
  const std::vector<std::int64_t> first = message.to_vector<std::int64_t>();
  return {first[0], {static_cast<std::size_t>(first[1]), static_cast<std::size_t>(first[2])}};
}

/// A visit to a gradient in a backward pass carries this rank's share of it: the visit starts as zeros, and
/// ends by adding every rank's to the owners' parts. Any other visit sees the whole values, and all ranks are
/// taken to write the same.
class ShardBytes final : public AwayBytes {
 public:
  ShardBytes(std::shared_ptr<Group> group, double factor, std::size_t bytes, std::size_t part_bytes,
             DType dtype, Device device, MemoryCategory category)
      : AwayBytes(Home::shard, bytes),
        group_(std::move(group)),
        factor_(factor),
        dtype_(dtype),
        own_(std::make_shared<Storage>(part_bytes, device, category)) {
    arrays::fill(own_bytes({0, part_bytes}, DType::i64, 0), 0);
    if (dry_state != nullptr) return;
    written_ = StreamPoint(current_stream(device));
    ShardRegister& known = group_->shards();
    known.device = device;
    known.storages.emplace(number_ = known.next_number++, this);
  }

  ~ShardBytes() override { group_->shards().storages.erase(number_); }

  bool is_blank() const override { return false; }

  std::shared_ptr<Storage> own_part() const override {
    if (dry_state != nullptr) return own_;
    written_.make_wait(current_stream(own_->device()));
    group_->shards().has_lent_parts = true;
    return own_;
  }

  void load(std::byte* on_device, ByteRange range, const Stream& stream) const override {
    if (!takes_shares()) note_work({.offloaded_bytes = static_cast<double>(range.size())});
    if (dry_state != nullptr) return;
    if (!takes_shares()) return gather(on_device, range, stream);
    const StreamGuard on_its_stream(stream);
    arrays::fill(visiting(on_device, range, range, dtype_), 0);
  }

  void store(std::byte* on_device, ByteRange range, const Stream& stream) override {
    if (takes_shares()) note_work({.offloaded_bytes = static_cast<double>(range.size())});
    if (dry_state != nullptr) return;
    const StreamGuard on_its_stream(stream);
    if (takes_shares()) {
      group_->start_scattered_sum(parts_of(on_device, range, dtype_));
      group_->let_stream_wait();
    }
    const ByteRange mine = owned_by(rank(), range);
    if (mine.size() == 0) return;
    const Array kept = own_bytes(mine, dtype_, start_of(rank()));
    const Array given = visiting(on_device, range, mine, dtype_);
    if (takes_shares() && factor_ != 1) arrays::map_into(given, fn::Mul{}, {given, factor_});
    if (takes_shares())
      arrays::map_into(kept, fn::Add{}, {kept, given});
    else
      arrays::copy(kept, given);
    written_ = StreamPoint(stream);
  }

 private:
  int rank() const { return group_->place().rank; }
  std::size_t start_of(int owner) const { return owner * own_->size(); }
  bool takes_shares() const {
    return own_->category() == MemoryCategory::gradients && execution_state().making_gradients;
  }

  ByteRange owned_by(int owner, ByteRange range) const {
    return {std::clamp(start_of(owner), range.begin, range.end),
            std::clamp(start_of(owner + 1), range.begin, range.end)};
  }

  /// Some of this rank's part, which starts at byte `start` of the whole.
  Array own_bytes(ByteRange range, DType dtype, std::size_t start) const {
    const auto elements = [&](std::size_t bytes) {
      return static_cast<std::int64_t>(bytes / size_of(dtype));
    };
    return Array(own_, {elements(own_->size())}, {1}, dtype)
        .sliced(0, elements(range.begin - start), elements(range.end - start));
  }

  /// The bytes `wanted` of a visit that has `range` at `on_device`.
  Array visiting(std::byte* on_device, ByteRange range, ByteRange wanted, DType dtype) const {
    auto memory =
        std::make_shared<Storage>(on_device + (wanted.begin - range.begin), own_->device(), nullptr);
    return {std::move(memory), {static_cast<std::int64_t>(wanted.size() / size_of(dtype))}, {1}, dtype};
  }

  Tensors parts_of(std::byte* on_device, ByteRange range, DType dtype) const {
    Tensors parts(group_->place().size);
    for (int owner = 0; owner < group_->place().size; ++owner) {
      if (const ByteRange owned = owned_by(owner, range); owned.size() > 0)
        parts[owner] = make_tensor(visiting(on_device, range, owned, dtype));
    }
    return parts;
  }

  void gather(std::byte* on_device, ByteRange wanted, const Stream& stream) const {
    ShardRegister& known = group_->shards();
    if (known.leads) pass_on(*group_, {number_, wanted});
    // One point for all the parts, so that only a step's first gather waits for the optimiser.
    if (std::exchange(known.has_lent_parts, false))
      known.parts_written = StreamPoint(current_stream(own_->device()));
    known.parts_written.make_wait(stream);
    written_.make_wait(stream);

    // Whole words go as integers, so that an engine which can only sum still keeps every bit.
    constexpr std::size_t word = sizeof(std::int64_t);
    const ByteRange range{wanted.begin / word * word, (wanted.end + word - 1) / word * word};
    const Tensors parts = parts_of(on_device - (wanted.begin - range.begin), range, DType::i64);
    const StreamGuard on_its_stream(stream);
    if (parts[rank()].defined())
      arrays::copy(array_of(parts[rank()]), own_bytes(owned_by(rank(), range), DType::i64, start_of(rank())));
    group_->start_gather(parts);
    group_->let_stream_wait();
  }

  std::shared_ptr<Group> group_;
  double factor_;
  DType dtype_;
  std::shared_ptr<Storage> own_;
  /// In the group's register, which a dry run's storages never join.
  std::int64_t number_ = Request::done;
  StreamPoint written_;
};

class GroupSharding final : public Sharding {
 public:
  GroupSharding(std::shared_ptr<Group> group, double gradient_factor)
      : Sharding(group->place().rank, group->place().size),
        group_(std::move(group)),
        factor_(gradient_factor) {}

  std::unique_ptr<AwayBytes> zeros(std::int64_t count, std::int64_t block, DType dtype, Device device,
                                   MemoryCategory category) const override {
    const std::int64_t part = ceil_div(ceil_div(count, block), ranks()) * block;
    return std::make_unique<ShardBytes>(group_, factor_, count * size_of(dtype), part * size_of(dtype), dtype,
                                        device, category);
  }

  void sum(const Array& integers) const override {
    if (dry_state != nullptr) return;
    group_->start_sum(make_tensor(integers));
    group_->wait();
  }

 private:
  std::shared_ptr<Group> group_;
  double factor_;
};

/// Room to gather one matrix while another is in use. A model's blocks repeat their sizes, and its tables,
/// which go in pieces, do not. So the largest size that occurs three times stands for a matrix.
std::size_t staging_bytes_for(const Tensors& parameters) {
  std::map<std::size_t, int> counts;
  for (const Tensor& parameter : parameters) {
    if (array_of(parameter).is_in_shards()) ++counts[parameter.nbytes()];
  }
  const auto piece = static_cast<std::size_t>(visit_piece_bytes(parameters.front().device()));
  std::size_t largest = 0;
  for (const auto& [bytes, count] : counts)
    largest = std::max(largest, count >= 3 ? bytes : std::min(bytes, piece));
  return largest > 0 ? 2 * (largest + 2 * MemoryResource::alignment) : 0;
}

void follow_first_rank(Group& group) {
  const ShardRegister& known = group.shards();
  for (Request request; (request = pass_on(group, {})).storage != Request::done;) {
    const std::size_t lead = request.range.begin % MemoryResource::alignment;
    Storage room(lead + request.range.size(), known.device, MemoryCategory::workspace);
    known.storages.at(request.storage)->load(room.use() + lead, request.range, current_stream(known.device));
  }
}

}  // namespace

std::shared_ptr<const Sharding> sharding_over(std::shared_ptr<Group> group, double gradient_factor) {
  return std::make_shared<GroupSharding>(std::move(group), gradient_factor);
}

void shard(const Tensors& parameters, const std::shared_ptr<const Sharding>& sharding) {
  bool any_new = false;
  for (const Tensor& parameter : parameters) {
    if (sharding->is_worthwhile(parameter.shape())) array_of(parameter).move_to_shards(*sharding);
    const Leaf* leaf = parameter.impl().leaf();
    if (!array_of(parameter).is_in_shards() || leaf == nullptr || leaf->sharding) continue;
    const Tensor earlier = parameter.grad();
    leaf_to_change(parameter.impl().edge.node).sharding = sharding;
    parameter.set_grad(earlier);
    any_new = true;
  }
  if (!any_new || parameters.front().device().is_cpu()) return;
  const Device device = parameters.front().device();
  empty_cache(device);
  set_visit_ring(device, std::max(visit_ring_bytes(device), staging_bytes_for(parameters)));
}

void on_first_rank(Group& group, const std::function<void()>& work) {
  ShardRegister& known = group.shards();
  const bool is_first = group.place().rank == 0;
  if (known.storages.empty() || known.leads || dry_state != nullptr) return is_first ? work() : void();
  roll_call(group, {"on_first_rank", "", 0, known.device});
  if (!is_first) return follow_first_rank(group);
  try {
    const ScopedValue leading(known.leads, true);
    work();
  } catch (...) {
    pass_on(group, {});
    throw;
  }
  pass_on(group, {});
}

}  // namespace halftape::dist
