#include "array/storage.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "core/capture.h"
#include "core/check.h"
#include "core/dry.h"

namespace halftape {
namespace {

std::atomic<std::uint64_t> storages_made = 0;
/// Threads may read one tensor on streams of their own.
std::mutex other_streams_mutex;
thread_local const BornAway* innermost_birthplace = nullptr;

}  // namespace

BornAway::BornAway(Home home, MemoryCategory category, Device device, const Sharding* sharding)
    : home_(home),
      category_(category),
      device_(device),
      sharding_(sharding),
      outer_(std::exchange(innermost_birthplace, this)) {}

BornAway::~BornAway() { innermost_birthplace = outer_; }

const BornAway* BornAway::scope_for(MemoryCategory category, Device device) {
  const BornAway* scope = innermost_birthplace;
  return scope != nullptr && scope->category_ == category && scope->device_ == device ? scope : nullptr;
}

std::unique_ptr<AwayBytes> BornAway::bytes_for(const Shape& shape, DType dtype) const {
  const std::size_t bytes = shape.numel() * size_of(dtype);
  if (home_ == Home::device || bytes < least_bytes) return nullptr;
  if (home_ != Home::shard) return AwayBytes::at(home_, bytes, device_);
  if (!sharding_->is_worthwhile(shape)) return nullptr;
  return sharding_->zeros(shape.numel(), Sharding::block_elements, dtype, device_, category_);
}

Storage::Storage(std::size_t bytes, Device device, MemoryCategory category, std::unique_ptr<AwayBytes> away)
    : device_(device), pool_(Pool::of(device)), away_(std::move(away)), id_(storages_made++) {
  allocation_.category = category;
  if (!away_ && bytes > 0) allocation_ = pool_->allocate(bytes, category, current_stream(device));
  data_ = allocation_.data;
}

Storage::Storage(void* data, Device device, std::function<void(void*)> deleter)
    : device_(device),
      data_(static_cast<std::byte*>(data)),
      deleter_(std::move(deleter)),
      id_(storages_made++) {
  // The next run of the step might have found another address.
  if (device.is_cuda()) interrupt_capture("calls from_blob");
}

Storage::~Storage() {
  if (deleter_) {
    interrupt_capture_quietly("frees the host program's memory");
    deleter_(data_);
  }
  if (owned_bytes() == 0) return;
  try {
    // Only the segment's stream will reuse the memory, so that stream waits for the other readers.
    for (const Stream& stream : other_streams_) allocation_.segment->stream.wait(stream);
  } catch (const Error&) {
    // The context is lost, so nothing is running on it.
  }
  pool_->deallocate(allocation_);
}

void Storage::require_own_pool(std::string_view op, std::string_view advice) const {
  check(dry_state == nullptr || is_in(*Pool::of(device_)), op,
        ": a dry run has no values to give a tensor from outside it; ", advice);
}

void Storage::set_category(MemoryCategory category) {
  if (owned_bytes() == 0)
    allocation_.category = category;
  else if (category != allocation_.category)
    pool_->recategorize(allocation_, category);
}

void Storage::record_stream(const Stream& stream) {
  if (owned_bytes() == 0 || dry_state != nullptr || stream == allocation_.segment->stream) return;
  const std::lock_guard lock(other_streams_mutex);
  if (std::find(other_streams_.begin(), other_streams_.end(), stream) == other_streams_.end()) {
    other_streams_.push_back(stream);
  }
}

std::uint64_t Storage::next_id() { return storages_made; }

void Storage::extend_lineage(std::uint64_t cause) { lineage_ = hash_combine(lineage_, cause); }

void Storage::set_history(History history) {
  version_ = history.version;
  lineage_ = history.lineage;
}

void Storage::release_in_dry_run() const {
  if (Pool& copy = *Pool::of(device_); owned_bytes() > 0 && !is_in(copy))
    copy.deallocate_in_copy(allocation_);
}

void Storage::swap_places(Storage& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(pool_, other.pool_);
  std::swap(allocation_, other.allocation_);
  std::swap(away_, other.away_);
  std::swap(other_streams_, other.other_streams_);
}

void Storage::swap_contents(Storage& other) noexcept {
  swap_places(other);
  std::swap(version_, other.version_);
  std::swap(lineage_, other.lineage_);
  std::swap(recipe_, other.recipe_);
  std::swap(host_copy_, other.host_copy_);
}

void Storage::mark_written(std::uint64_t cause) {
  ++version_;
  extend_lineage(cause);
  recipe_.reset();
  if (const auto copy = std::exchange(host_copy_, {}).lock()) copy->stale = true;
}

void Storage::recycle() {
  ++version_;
  recipe_.reset();
  host_copy_.reset();
  if (dry_state != nullptr) return;
  // Other streams may still be reading, as for a copy to the host.
  for (const Stream& reader : other_streams_) {
    if (const Stream writer = current_stream(device_); writer != reader) writer.wait(reader);
  }
}

}  // namespace halftape
