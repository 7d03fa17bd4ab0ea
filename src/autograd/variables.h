#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <memory>
#include <unordered_map>

namespace halftape {

/// When it ends, each `Tensor` variable that this thread has assigned or moved from meanwhile is as it was.
/// So state that a step carries into the next, as in `e = e * 0.9 + p * 0.1`, survives a dry run.
class RestoredVariables {
 public:
  RestoredVariables();
  ~RestoredVariables();
  RestoredVariables(const RestoredVariables&) = delete;
  RestoredVariables& operator=(const RestoredVariables&) = delete;

  /// The value of a variable that is older than this and now has another, by its lineage. Else undefined.
  Tensor any_changed() const;

 private:
  friend class Tensor;

  RestoredVariables* outer_;
  std::uint64_t first_new_storage_;
  std::unordered_map<Tensor*, std::shared_ptr<TensorImpl>> first_values_;
};

}  // namespace halftape
