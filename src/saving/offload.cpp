#include "saving/offload.h"

#include <mutex>

#include "array/away.h"
#include "core/check.h"
#include "core/dry.h"
#include "core/gpu.h"
#include "core/observer.h"

// Saved activations on the host. Their copies go through `copy_stream`, so they overlap with the kernels.

namespace halftape {
namespace {

std::recursive_mutex offload_mutex;

/// After the work that the current stream has now.
void copy_on_the_side(void* destination, const void* source, std::size_t bytes, const Stream& side) {
  note_work({.offloaded_bytes = static_cast<double>(bytes)});
  if (dry_state != nullptr) return;
  side.wait(current_stream(side.device()));
  gpu::copy_pinned(destination, source, bytes, side);
}

/// A storage on its way back to the device. Ending this makes the current stream wait for it, whether to read
/// it or to reuse its memory.
struct Arrival {
  Arrival(std::shared_ptr<Storage> target, gpu::Marker copy)
      : storage(std::move(target)), copied(std::move(copy)) {}
  Arrival(const Arrival&) = delete;
  Arrival& operator=(const Arrival&) = delete;

  ~Arrival() {
    try {
      if (!copied) return;
      const Stream stream = current_stream(storage->device());
      gpu::wait(stream, copied);
      storage->record_stream(stream);
    } catch (const Error&) {
      // The device has failed, and its next use will say so.
    }
  }

  std::shared_ptr<Storage> storage;
  gpu::Marker copied;
};

/// One for each storage, however many views of it are saved.
class HostCopy final : public StandIn, public std::enable_shared_from_this<HostCopy> {
 public:
  explicit HostCopy(const std::shared_ptr<Storage>& storage)
      : side_(copy_stream(storage->device())),
        pool_(Pool::pinned_for(storage->device())),
        history_(storage->history()),
        on_device_(storage),
        bytes_(allocate_pinned(*pool_, storage->owned_bytes(), MemoryCategory::activations, side_)) {
    try {
      copy_on_the_side(bytes_.data, storage->use(), bytes_.bytes, side_);
    } catch (...) {
      pool_->deallocate(bytes_);
      throw;
    }
    if (dry_state == nullptr) storage->record_stream(side_);
  }
  ~HostCopy() override { pool_->deallocate(bytes_); }
  HostCopy(const HostCopy&) = delete;
  HostCopy& operator=(const HostCopy&) = delete;

  /// An op saves its result before it gives it a lineage, so a later save knows more. The bytes are the same.
  void update_history(const Storage& storage) { history_ = storage.history(); }

  /// Copies nothing if the storage, or an earlier arrival of it, is still on the device and unchanged.
  std::unique_ptr<Arrival> fetch() {
    const std::lock_guard lock(offload_mutex);
    std::shared_ptr<Storage> storage = on_device_.lock();
    if (!storage || storage->version() != history_.version) {
      storage = std::make_shared<Storage>(bytes_.bytes, side_.device(), MemoryCategory::activations);
      storage->set_history(history_);
      storage->set_host_copy(weak_from_this());
      copy_on_the_side(storage->use(), bytes_.data, bytes_.bytes, side_);
      if (dry_state == nullptr) copied_ = gpu::mark(side_);
      on_device_ = storage;
    }
    return std::make_unique<Arrival>(std::move(storage), copied_);
  }

 private:
  Stream side_;
  std::shared_ptr<Pool> pool_;
  Storage::History history_;
  std::weak_ptr<Storage> on_device_;
  Allocation bytes_;
  gpu::Marker copied_;
};

class Fetcher final : public Restorer {
 public:
  explicit Fetcher(std::shared_ptr<HostCopy> copy) : copy_(std::move(copy)) {}

  bool is_on_host() const override { return true; }

  void prefetch() override {
    if (!arrival_) arrival_ = copy_->fetch();
  }

  void restore(SavedTensor& slot, std::string_view op) override {
    check(!copy_->stale, "backward: a ", slot.layout().dtype(), ' ', slot.layout().shape(), " tensor that ",
          op, " saved has been written in place since");
    prefetch();
    slot.set(slot.layout().on(arrival_->storage));
    arrival_.reset();
  }

 private:
  std::shared_ptr<HostCopy> copy_;
  std::unique_ptr<Arrival> arrival_;
};

}  // namespace

std::shared_ptr<SavedTensor> save_on_host(const Array& array) {
  Storage& storage = array.storage();
  if (array.device().is_cpu() || storage.owned_bytes() == 0 ||
      storage.category() != MemoryCategory::activations)
    return nullptr;
  const std::lock_guard lock(offload_mutex);
  auto copy = std::static_pointer_cast<HostCopy>(storage.host_copy().lock());
  if (!copy) {
    copy = std::make_shared<HostCopy>(array.shared_storage());
    storage.set_host_copy(copy);
  }
  copy->update_history(storage);
  return std::make_shared<SavedTensor>(array, std::make_shared<Fetcher>(std::move(copy)));
}

}  // namespace halftape
