#include "array/away.h"

#include <algorithm>

#include "core/capture.h"
#include "core/dry.h"
#include "core/observer.h"

namespace halftape {
namespace {

/// Calls `body(buffer, offset, bytes)` for each part of a range that passes through host memory.
template <class Body>
void for_each_staged(ByteRange range, const Body& body) {
  std::vector<std::byte> buffer(std::min(range.size(), 4 * MiB));
  for (std::size_t at = range.begin; at < range.end; at += buffer.size())
    body(buffer.data(), at, std::min(buffer.size(), range.end - at));
}

}  // namespace

Stream copy_stream(Device device) {
  if (dry_state != nullptr) return Stream(device);
  thread_local PerDevice<std::optional<Stream>> streams{};
  std::optional<Stream>& stream = streams.on(device);
  if (!stream) stream = Stream::create(device);
  return *stream;
}

Allocation allocate_pinned(Pool& pool, std::size_t bytes, MemoryCategory category, const Stream& side) try {
  return pool.allocate(bytes, category, side);
} catch (const OutOfMemory& error) {
  OutOfMemory::Details details = error.details();
  details.pinned = true;
  throw OutOfMemory(std::move(details));
}

StreamPoint::StreamPoint(const Stream& stream) {
  if (stream.device().is_cpu() || dry_state != nullptr) return;
  marker_ = gpu::mark(stream);
  capture_ = active_capture != nullptr ? active_capture->id : 0;
}

void StreamPoint::make_wait(const Stream& waiter) const {
  if (marker_ && dry_state == nullptr && (active_capture == nullptr || active_capture->id == capture_))
    gpu::wait(waiter, marker_);
}

AwayBytes::AwayBytes(Home home, std::size_t bytes, Device device)
    : home_(home), bytes_(bytes), device_(device), pool_(Pool::pinned_for(device)) {}

AwayBytes::~AwayBytes() {
  if (pinned_.bytes > 0) pool_->deallocate(pinned_);
}

void AwayBytes::point_to(FilePlace place) {
  place_ = std::move(place);
  is_blank_ = false;
}

void AwayBytes::prepare_to_store(MemoryCategory category) {
  if (pool_ != Pool::pinned_for(device_)) return;  // A dry run changes nothing that is older.
  if (home_ == Home::host && pinned_.bytes == 0)
    pinned_ = allocate_pinned(*pool_, bytes_, category, copy_stream(device_));
  if (home_ == Home::host || dry_state != nullptr || (place_.file && place_.file->is_temporary())) return;
  // The user's file is never written.
  const std::shared_ptr<BackingFile> own = BackingFile::temporary(bytes_);
  for_each_staged({0, place_.file ? bytes_ : 0}, [&](std::byte* buffer, std::size_t at, std::size_t bytes) {
    place_.file->read(buffer, bytes, place_.offset + at);
    own->write(buffer, bytes, at);
  });
  place_ = {own};
}

void AwayBytes::load(std::byte* on_device, ByteRange range, const Stream& stream) const {
  note_work({.offloaded_bytes = static_cast<double>(range.size())});
  if (dry_state != nullptr || is_blank_) return;
  if (home_ == Home::host) {
    const auto newest = std::find_if(stores_.rbegin(), stores_.rend(),
                                     [&](const Store& store) { return store.range.meets(range); });
    if (newest != stores_.rend()) newest->done.make_wait(stream);
    return gpu::copy_pinned(on_device, pinned_.data + range.begin, range.size(), stream);
  }
  if (device_.is_cpu()) return place_.file->read(on_device, range.size(), place_.offset + range.begin);
  interrupt_capture("reads weights from a file");
  for_each_staged(range, [&](std::byte* buffer, std::size_t at, std::size_t bytes) {
    place_.file->read(buffer, bytes, place_.offset + at);
    gpu::copy(on_device + (at - range.begin), buffer, bytes, stream);
  });
}

void AwayBytes::store(const std::byte* on_device, ByteRange range, const Stream& stream) {
  note_work({.offloaded_bytes = static_cast<double>(range.size())});
  if (pool_ == Pool::pinned_for(device_)) is_blank_ = false;
  if (dry_state != nullptr) return;
  if (home_ == Home::host) {
    gpu::copy_pinned(pinned_.data + range.begin, on_device, range.size(), stream);
    std::erase_if(stores_, [&](const Store& store) { return range.contains(store.range); });
    return stores_.push_back({range, StreamPoint(stream)});
  }
  if (device_.is_cpu()) return place_.file->write(on_device, range.size(), range.begin);
  interrupt_capture("writes weights to a file");
  for_each_staged(range, [&](std::byte* buffer, std::size_t at, std::size_t bytes) {
    gpu::read(buffer, on_device + (at - range.begin), bytes, stream);
    place_.file->write(buffer, bytes, at);
  });
}

}  // namespace halftape
