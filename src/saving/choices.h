#pragma once

#include <halftape/saving.h>

#include <cstddef>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace halftape {

/// The name of a plan's own model, and in a plan with no model of a module that has no parent.
inline constexpr const char* model_root = "model";
/// Beside a plan's own model, the name of another such module.
inline constexpr const char* other_root = "other";

/// A plan's rows, to be looked up by path.
class Choices {
 public:
  /// It checks the rows. With no `for_a_model`, they take the place of any that a model holds.
  Choices(std::vector<RegionChoice> rows, bool for_a_model);

  const RegionChoice* find(const std::string& path) const;
  const std::vector<RegionChoice>& rows() const { return rows_; }
  bool for_a_model() const { return for_a_model_; }

  /// False unless some plan has rows, which spares every other program the naming of its regions.
  static bool any();

 private:
  std::vector<RegionChoice> rows_;
  std::unordered_map<std::string, std::size_t> row_at_;
  bool for_a_model_;
  std::shared_ptr<void> counted_;
};

/// This thread's choices, for the regions that no model's reach. A model owns those of its plan, so that they
/// end with it.
std::shared_ptr<const Choices> thread_choices();
void set_thread_choices(const std::shared_ptr<const Choices>& choices);

/// Of two runs with one beginning, the outer starts first.
inline bool starts_before(CheckpointRun a, CheckpointRun b) {
  return a.begin != b.begin ? a.begin < b.begin : a.end > b.end;
}

/// In that order. Runs that cross, or that end past `steps`, are an error of `who`.
std::vector<CheckpointRun> sorted_runs(std::string_view who, std::vector<CheckpointRun> runs,
                                       std::size_t steps);

}  // namespace halftape
