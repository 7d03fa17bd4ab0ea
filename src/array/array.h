#pragma once

#include <halftape/dtype.h>
#include <halftape/shape.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "array/buffer.h"
#include "array/storage.h"
#include "array/visit.h"
#include "core/shape.h"

namespace halftape {

/// A strided view of storage that knows nothing of gradients. Its methods trust their arguments: ops check
/// those once, above.
class Array {
 public:
  Array() = default;
  Array(std::shared_ptr<Storage> storage, const Shape& shape, const Strides& strides, DType dtype);
  /// Row-major and uninitialised.
  static Array empty(const Shape& shape, DType dtype, Device device,
                     MemoryCategory category = MemoryCategory::activations);
  static Array zeros_in_shards(const Sharding& sharding, const Shape& shape, DType dtype, Device device,
                               MemoryCategory category, std::int64_t block = Sharding::block_elements);

  bool defined() const { return storage_ != nullptr; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  int rank() const { return shape_.size(); }
  std::int64_t size(int dim) const { return shape_[dim]; }
  std::int64_t stride(int dim) const { return strides_[dim]; }
  std::int64_t offset() const { return offset_; }
  std::int64_t numel() const { return shape_.numel(); }
  DType dtype() const { return dtype_; }
  Device device() const { return storage_->device(); }
  Storage& storage() const { return *storage_; }
  const std::shared_ptr<Storage>& shared_storage() const { return storage_; }

  /// The storage's lineage, and which view of it this is.
  std::uint64_t lineage() const { return hash_all(storage_->lineage(), shape_, strides_, offset_, dtype_); }

  /// For a kernel that reads it, or that fills an array which it has just made. Null for an undefined array.
  /// If the storage is away, the address holds only this view's elements, and lasts only as long as the
  /// innermost `Visits`.
  Buffer buffer() const { return buffer_for(Access::read); }
  /// For a kernel that writes to an older array, and may read it too.
  Buffer buffer_to_change() const { return buffer_for(Access::change); }
  /// For one that writes every element, and reads none.
  Buffer buffer_to_overwrite() const {
    return buffer_for(is_contiguous() ? Access::overwrite : Access::change);
  }
  bool is_away() const { return defined() && storage_->is_away(); }
  /// Moves the whole storage, unless it is fixed.
  void move_to(Home home) const;
  /// Moves nothing unless this view is the whole of a storage that is not fixed.
  void move_to_shards(const Sharding& sharding, std::int64_t block = Sharding::block_elements) const;
  bool is_in_shards() const { return defined() && storage_->home() == Home::shard; }
  /// This rank's part of an array in shards, flat and with its padding. Any other array is returned as it is.
  Array own_part() const;

  bool is_contiguous() const;
  /// The only way to overwrite an array unasked. If it is a pool allocation that nothing else can see, up to
  /// what `is_slack`, this recycles its storage and returns true.
  bool try_reuse() const;
  static bool is_slack(std::int64_t used, std::int64_t size) {
    return used <= size && size - used <= used / 64;
  }
  /// Whether several of its elements are one element of the storage.
  bool overlaps_itself() const;

  /// Whether the spans of memory that the two cover meet.
  bool may_overlap(const Array& other) const;

  /// The same view of another storage. With null, it is only a layout to come back to.
  Array on(std::shared_ptr<Storage> storage) const {
    Array view = *this;
    view.storage_ = std::move(storage);
    return view;
  }
  /// Nothing if the strides allow no view of that shape.
  std::optional<Array> try_reshape(const Shape& shape) const;
  Array transposed(int a = -2, int b = -1) const;
  Array permuted(const Dims& order) const;
  Array sliced(int dim, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const;
  /// Drops a dimension by picking one index of it.
  Array selected(int dim, std::int64_t index) const;
  Array expanded(const Shape& shape) const;

 private:
  Buffer buffer_for(Access access) const;
  void trade_places_with(const std::shared_ptr<Storage>& twin) const;
  /// Of the storage.
  ByteRange span() const;

  std::shared_ptr<Storage> storage_;
  Shape shape_;
  Strides strides_;
  std::int64_t offset_ = 0;
  DType dtype_ = DType::f32;
};

}  // namespace halftape
