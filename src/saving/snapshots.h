#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "array/array.h"
#include "backend/arrays.h"

namespace halftape {

/// What some storages held before a checkpoint's forward wrote to them, such as running statistics.
class Snapshots {
 public:
  bool empty() const { return entries_.empty(); }

  bool has(const Storage& storage) const {
    return std::ranges::any_of(entries_,
                               [&](const Entry& entry) { return entry.original.get() == &storage; });
  }

  /// The first one of a storage stands. The size of the caller's own memory is not known, so it gets none.
  void take(const std::shared_ptr<Storage>& storage) {
    if (storage->size() > 0 && !has(*storage)) entries_.push_back({storage, duplicate(storage)});
  }

  class Rollback;

 private:
  struct Entry {
    std::shared_ptr<Storage> original;
    std::shared_ptr<Storage> copy;
  };

  static std::shared_ptr<Storage> duplicate(const std::shared_ptr<Storage>& storage) {
    const Array bytes(storage, {static_cast<std::int64_t>(storage->size())}, {1}, DType::u8);
    const Array copy = arrays::clone(bytes, DType::u8);
    copy.storage().set_history(storage->history());
    return copy.shared_storage();
  }

  std::vector<Entry> entries_;
};

/// While it lives, the storages hold scratch copies of their snapshots. Then they are as they were.
class Snapshots::Rollback {
 public:
  explicit Rollback(const Snapshots& snapshots) : entries_(snapshots.entries_) {
    for (Entry& entry : entries_) entry.copy = duplicate(entry.copy);
    swap_all();
  }

  ~Rollback() { swap_all(); }
  Rollback(const Rollback&) = delete;
  Rollback& operator=(const Rollback&) = delete;

 private:
  void swap_all() {
    for (const Entry& entry : entries_) entry.original->swap_contents(*entry.copy);
  }

  std::vector<Entry> entries_;
};

}  // namespace halftape
