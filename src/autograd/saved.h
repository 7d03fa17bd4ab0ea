#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "array/array.h"
#include "core/small_vector.h"

namespace halftape {

class SavedTensor;

/// A way to get a saved tensor back instead of keeping it: a checkpoint, a recipe or a copy on the host.
class Restorer {
 public:
  virtual ~Restorer() = default;
  /// Gives a value to the slot, and perhaps to others that rely on this restorer.
  virtual void restore(SavedTensor& slot, std::string_view op) = 0;
  /// Called shortly before `restore`, so that a copy from the host can start early.
  virtual void prefetch() = 0;
  virtual bool is_on_host() const { return false; }
};

/// A slot on the tape for one array that backward needs: either kept, or empty until it is restored.
class SavedTensor {
 public:
  /// What was first saved, for those who inspect the tape.
  struct Origin {
    std::uint64_t storage;
    std::size_t bytes;
    MemoryCategory category;
    /// Set if the slot dropped the array, to show whether something else still keeps it.
    std::weak_ptr<Storage> elsewhere = {};
  };

  /// Given a restorer, the slot drops the value's bytes and remembers only its shape and type.
  explicit SavedTensor(const Array& value, std::shared_ptr<Restorer> restorer = nullptr);

  bool has_value() const { return value_.defined(); }
  void set(const Array& value);
  /// Restores the value if need be, and checks that nothing has written to it since it was saved.
  const Array& get(std::string_view op);
  void prefetch() {
    if (!has_value()) restorer_->prefetch();
  }
  void drop_if_restorable() {
    if (restorer_) value_ = value_.on(nullptr);
  }

  /// The array's shape and type, which are known even while the slot is empty.
  const Array& layout() const { return value_; }
  const Origin& origin() const { return origin_; }
  const Restorer* restorer() const { return restorer_.get(); }

 private:
  Array value_;
  std::uint64_t version_ = 0;
  std::shared_ptr<Restorer> restorer_;
  Origin origin_;
};

using Slots = SmallVector<std::shared_ptr<SavedTensor>, 2>;

}  // namespace halftape
