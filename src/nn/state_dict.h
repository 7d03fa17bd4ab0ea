#pragma once

#include <halftape/nn/module.h>
#include <halftape/state_dict.h>

#include "array/backing_file.h"
#include "core/export.h"

namespace halftape {

/// A `StoredTensor::read` that can also fetch some of the rows, so that a load need not hold the whole
/// tensor. It is not a field of its own, or a caller who replaced `read` would have the old values loaded.
struct HT_EXPORT RowReader {
  Tensor operator()() const { return rows(0, shape[0]); }

  /// Of at least one dimension.
  Shape shape;
  std::function<Tensor(std::int64_t begin, std::int64_t end)> rows;
  /// Set if the values lie in a file just as they would in memory.
  FilePlace place = {};
};

/// A load that has been checked, and has not yet changed anything. `stored` must outlive it.
class HT_EXPORT CheckedLoad {
 public:
  /// A tied tensor is among the `targets` under each of its names, and any one of them supplies it.
  /// `context` starts each message.
  CheckedLoad(const nn::NamedTensors& targets, const StoredStateDict& stored, const LoadOptions& options,
              std::string_view context = "load_state_dict");
  CheckedLoad(const StateDict& targets, const StoredStateDict& stored,
              std::string_view context = "load_state_dict")
      : CheckedLoad(nn::NamedTensors(targets.begin(), targets.end()), stored, {}, context) {}

  LoadResult apply() const;

 private:
  struct Copy {
    Tensor target;
    std::string name;
    const StoredTensor* source;
  };

  std::vector<Copy> copies_;
  LoadResult result_;
};

/// The opposite of `filter_state_dict`.
HT_EXPORT void insert_under(StateDict& state, const std::string& prefix, const StateDict& part);

}  // namespace halftape
