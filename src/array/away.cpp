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

class HostBytes final : public AwayBytes {
 public:
  HostBytes(std::size_t bytes, Device device)
      : AwayBytes(Home::host, bytes), device_(device), pool_(Pool::pinned_for(device)) {}

  ~HostBytes() override {
    if (pinned_.bytes > 0) pool_->deallocate(pinned_);
  }

  bool is_blank() const override { return is_blank_; }

  void prepare_to_store(MemoryCategory category) override {
    if (may_change() && pinned_.bytes == 0)
      pinned_ = allocate_pinned(*pool_, size(), category, copy_stream(device_));
  }

  void load(std::byte* on_device, ByteRange range, const Stream& stream) const override {
    note_work({.offloaded_bytes = static_cast<double>(range.size())});
    if (dry_state != nullptr || is_blank_) return;
    const auto newest = std::find_if(stores_.rbegin(), stores_.rend(),
                                     [&](const Store& store) { return store.range.meets(range); });
    if (newest != stores_.rend()) newest->done.make_wait(stream);
    gpu::copy_pinned(on_device, pinned_.data + range.begin, range.size(), stream);
  }

  void store(std::byte* on_device, ByteRange range, const Stream& stream) override {
    note_work({.offloaded_bytes = static_cast<double>(range.size())});
    if (may_change()) is_blank_ = false;
    if (dry_state != nullptr) return;
    gpu::copy_pinned(pinned_.data + range.begin, on_device, range.size(), stream);
    std::erase_if(stores_, [&](const Store& store) { return range.contains(store.range); });
    stores_.push_back({range, StreamPoint(stream)});
  }

 private:
  struct Store {
    ByteRange range;
    StreamPoint done;
  };

  /// A dry run has pools of its own, and must not change bytes that are older than it.
  bool may_change() const { return pool_ == Pool::pinned_for(device_); }

  Device device_;
  std::shared_ptr<Pool> pool_;
  bool is_blank_ = true;
  Allocation pinned_;
  std::vector<Store> stores_;
};

class FileBytes final : public AwayBytes {
 public:
  FileBytes(std::size_t bytes, Device device)
      : AwayBytes(Home::file, bytes), device_(device), birth_run_(dry_state) {}

  bool is_blank() const override { return is_blank_; }

  void point_to(const FilePlace& place) override {
    place_ = place;
    is_blank_ = false;
  }

  /// The user's file is never written, so the first store moves the bytes to a temporary one.
  void prepare_to_store(MemoryCategory) override {
    if (dry_state != nullptr || (place_.file && place_.file->is_temporary())) return;
    const std::shared_ptr<BackingFile> own = BackingFile::temporary(size());
    for_each_staged({0, place_.file ? size() : 0}, [&](std::byte* buffer, std::size_t at, std::size_t bytes) {
      place_.file->read(buffer, bytes, place_.offset + at);
      own->write(buffer, bytes, at);
    });
    place_ = {own};
  }

  void load(std::byte* on_device, ByteRange range, const Stream& stream) const override {
    note_work({.offloaded_bytes = static_cast<double>(range.size())});
    if (dry_state != nullptr || is_blank_) return;
    if (device_.is_cpu()) return place_.file->read(on_device, range.size(), place_.offset + range.begin);
    interrupt_capture("reads weights from a file");
    for_each_staged(range, [&](std::byte* buffer, std::size_t at, std::size_t bytes) {
      place_.file->read(buffer, bytes, place_.offset + at);
      gpu::copy(on_device + (at - range.begin), buffer, bytes, stream);
    });
  }

  void store(std::byte* on_device, ByteRange range, const Stream& stream) override {
    note_work({.offloaded_bytes = static_cast<double>(range.size())});
    if (dry_state == birth_run_) is_blank_ = false;
    if (dry_state != nullptr) return;
    if (device_.is_cpu()) return place_.file->write(on_device, range.size(), range.begin);
    interrupt_capture("writes weights to a file");
    for_each_staged(range, [&](std::byte* buffer, std::size_t at, std::size_t bytes) {
      gpu::read(buffer, on_device + (at - range.begin), bytes, stream);
      place_.file->write(buffer, bytes, at);
    });
  }

 private:
  Device device_;
  /// A dry run must not change bytes that are older than it. Null if these were made outside one.
  const DryState* birth_run_;
  bool is_blank_ = true;
  FilePlace place_;
};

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

std::unique_ptr<AwayBytes> AwayBytes::at(Home home, std::size_t bytes, Device device) {
  if (home == Home::host) return std::make_unique<HostBytes>(bytes, device);
  return std::make_unique<FileBytes>(bytes, device);
}

}  // namespace halftape
