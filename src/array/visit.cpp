#include "array/visit.h"

#include <algorithm>
#include <exception>

#include "array/storage.h"
#include "core/capture.h"
#include "core/check.h"
#include "core/lasting.h"
#include "core/shape.h"

namespace halftape {
namespace {

struct Ring {
  struct Used {
    ByteRange range;
    StreamPoint until;
  };

  std::size_t size() const { return memory ? memory->size() : 0; }

  /// Returns where those bytes lie, and makes `user` wait until they are free.
  ByteRange take(std::size_t bytes, const Stream& user) {
    const std::size_t begin = next + bytes <= size() ? next : 0;
    const ByteRange range{begin, next = begin + bytes};
    for (const Used& earlier : used) {
      if (earlier.range.meets(range)) earlier.until.make_wait(user);
    }
    for (Used& earlier : used) {
      if (earlier.range.meets(range) && earlier.range.begin >= range.begin)
        earlier.range.begin = std::min(range.end, earlier.range.end);
    }
    std::erase_if(used, [](const Used& earlier) { return earlier.range.size() == 0; });
    return range;
  }

  /// The stream for fetches. In a new ring, and in each capture, both side streams start from the main one.
  Stream fetching_stream() {
    const Device device = memory->device();
    if (device.is_cpu() || dry_state != nullptr) return Stream(device);
    if (!fetches) fetches = Stream::create(device);
    const std::uint64_t capture = active_capture != nullptr ? active_capture->id : 0;
    if (std::exchange(joined, capture) == capture) return *fetches;
    for (const Stream& side : {*fetches, copy_stream(device)}) {
      side.wait(current_stream(device));
      memory->record_stream(side);
    }
    return *fetches;
  }

  std::shared_ptr<Storage> memory = nullptr;
  std::size_t next = 0;
  std::vector<Used> used = {};
  std::optional<Stream> fetches = {};
  std::optional<std::uint64_t> joined = {};
};

struct Visit {
  std::shared_ptr<Storage> storage;
  ByteRange range;
  std::byte* address = nullptr;
  bool changes = false;
  /// With room for the alignment.
  std::size_t bytes = 0;
  /// One of the two.
  std::optional<ByteRange> in_ring = {};
  std::shared_ptr<Storage> own_memory = nullptr;
  int exceptions = std::uncaught_exceptions();
};

thread_local std::vector<Visit> visits;
thread_local std::size_t largest_visit = 0;
thread_local std::shared_ptr<Storage> visit_room;
thread_local PerDevice<std::shared_ptr<Ring>> rings{};

const std::shared_ptr<Ring>& ring_of(Device device) {
  std::shared_ptr<Ring>& ring = rings.on(device);
  if (!ring) ring = std::make_shared<Ring>();
  return ring;
}

void end_visit(const Visit& visit) {
  const Device device = visit.storage->device();
  Stream last_user = current_stream(device);
  if (visit.changes && visit.exceptions == std::uncaught_exceptions()) {
    if (device.is_cuda()) copy_stream(device).wait(std::exchange(last_user, copy_stream(device)));
    visit.storage->away().store(visit.address, visit.range, last_user);
    if (visit.own_memory) current_stream(device).wait(last_user);
  }
  if (visit.in_ring && device.is_cuda() && dry_state == nullptr)
    ring_of(device)->used.push_back({*visit.in_ring, StreamPoint(last_user)});
}

}  // namespace

std::byte* Visits::start(const std::shared_ptr<Storage>& storage, ByteRange range, Access access) {
  const bool changes = access != Access::read;
  if (changes) storage->away().prepare_to_store(storage->category());
  for (Visit& open : visits) {
    if (open.storage != storage || !open.range.meets(range)) continue;
    check(open.range.contains(range) || !(changes || open.changes),
          "a kernel writes to part of an array that is away, and reads another that overlaps it");
    if (!open.range.contains(range)) continue;
    open.changes |= changes;
    return open.address + (range.begin - open.range.begin);
  }

  // Kernels choose by alignment, so it must be what it would be on the device.
  const std::size_t lead = range.begin % MemoryResource::alignment;
  Visit visit{.storage = storage,
              .range = range,
              .changes = changes,
              .bytes = static_cast<std::size_t>(round_up(lead + range.size(), MemoryResource::alignment))};
  std::size_t together = visit.bytes;
  for (std::size_t i = innermost_first; i < visits.size(); ++i) together += visits[i].bytes;
  largest_visit = std::max(largest_visit, together);

  // Half of the ring is always free in one run, wherever its last visit ended. So where a visit goes, and
  // with it the pool's layout, follows from sizes alone.
  const Device device = storage->device();
  Ring& ring = *ring_of(device);
  const auto is_in_ring = [](const Visit& open) { return open.in_ring.has_value(); };
  const bool fits =
      together <= ring.size() / 2 &&
      std::none_of(visits.begin(), visits.begin() + static_cast<std::ptrdiff_t>(innermost_first), is_in_ring);
  const Stream main = current_stream(device);
  Stream stream = main;
  if (fits) {
    const Stream fetching = ring.fetching_stream();
    if (access != Access::overwrite) stream = fetching;
    visit.in_ring = dry_state != nullptr ? ByteRange() : ring.take(visit.bytes, stream);
    visit.address = ring.memory->use() + visit.in_ring->begin + lead;
  } else {
    if (device.is_cuda() && active_capture != nullptr && !active_capture->includes(copy_stream(device)))
      copy_stream(device).wait(main);
    const bool has_room = visit_room && visit_room->device() == device && together <= visit_room->size() &&
                          innermost_first == 0;
    visit.own_memory =
        has_room ? visit_room : std::make_shared<Storage>(visit.bytes, device, MemoryCategory::workspace);
    visit.address = visit.own_memory->use() + (has_room ? together - visit.bytes : 0) + lead;
  }
  if (access != Access::overwrite) storage->away().load(visit.address, range, stream);
  main.wait(stream);
  if (!fits || device.is_cpu())
    note_work({.blocking_bytes = static_cast<double>(range.size() * (access == Access::change ? 2 : 1))});
  open_visits = visits.size() + 1;
  return visits.emplace_back(std::move(visit)).address;
}

void Visits::end_from(std::size_t first) {
  const auto begin = visits.begin() + static_cast<std::ptrdiff_t>(first);
  const std::vector<Visit> ending(std::make_move_iterator(begin), std::make_move_iterator(visits.end()));
  visits.erase(begin, visits.end());
  open_visits = first;
  try {
    std::ranges::for_each(ending, end_visit);
  } catch (const Error&) {
    if (ending.front().exceptions == std::uncaught_exceptions()) throw;
  }
}

VisitRoom::VisitRoom(Device device, std::size_t bytes) : outer_(visit_room) {
  if (ring_of(device)->size() < bytes)
    visit_room = std::make_shared<Storage>(bytes, device, MemoryCategory::workspace);
}

VisitRoom::~VisitRoom() { visit_room = std::move(outer_); }

void set_visit_ring(Device device, std::size_t bytes) {
  const std::shared_ptr<Ring>& ring = ring_of(device);
  if (bytes == ring->size()) return;
  interrupt_capture("changes the staging memory");
  switches_revision().advance();
  // A ring from before a dry run is put back after it, and is free meanwhile.
  note_change(ring);
  if (ring->memory && dry_state != nullptr) ring->memory->release_in_dry_run();
  *ring = {.fetches = ring->fetches};
  if (bytes > 0) ring->memory = std::make_shared<Storage>(bytes, device, MemoryCategory::workspace);
}

std::size_t visit_ring_bytes(Device device) { return ring_of(device)->size(); }

std::size_t take_largest_visit() { return std::exchange(largest_visit, 0); }

}  // namespace halftape
