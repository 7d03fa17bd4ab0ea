#pragma once

#include <halftape/dry_run.h>
#include <halftape/error.h>
#include <halftape/homes.h>
#include <halftape/nn/sequential.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

/// What each region of a step keeps, recomputes or offloads, and what a dry run of that showed.
struct Plan {
  /// The dotted name of the model's main `Sequential`, empty if that is the model itself, and its own
  /// choices. With no such chain there are no blocks.
  std::string chain = {};
  std::vector<nn::SaveOption> blocks = {};
  std::vector<nn::CheckpointRun> runs = {};

  Device device = {};
  /// A CPU step's workspace depends on them. 0 for CUDA.
  int threads = 0;
  /// Nothing for a plan that only describes a step with no budget.
  std::optional<std::size_t> budget_bytes = {};
  std::size_t peak_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
  /// Fractions of the step that keeps everything. The cost is what the planner minimises: its own estimate,
  /// or from `as_is` the dry run's count.
  double extra_matmul_flops = 0;
  double extra_cost = 0;
  /// From a file whose bytes an earlier halftape measured. Its schedule holds, but tensors may now pack
  /// otherwise.
  bool stale = false;
  /// Set if the model's weights were mostly on another device than the one planned.
  std::optional<Device> model_device = {};
  /// The choices for all other regions. One that is not listed keeps everything.
  std::vector<RegionChoice> regions = {};
  /// Where the model's lasting arrays wait. With none, they stay where they are.
  Homes homes = {};
  /// As in `DryRunReport`.
  std::size_t peak_host_bytes = 0;
  double bus_bytes = 0;
  double step_cost = 0;

  bool operator==(const Plan&) const = default;
};

/// One line for each set of blocks or regions that save alike.
std::vector<std::string> describe_schedule(const Plan& plan);
std::ostream& operator<<(std::ostream& out, const Plan& plan);

class BudgetTooSmall : public Error {
 public:
  struct Details {
    std::size_t budget_bytes = 0;
    std::size_t min_budget_bytes = 0;
    /// 0 if not even one row fits. Nothing if the step's batch could not be varied.
    std::optional<std::int64_t> largest_batch = {};
    /// Set if a schedule was given, and the figures are for that one: the planner's own smallest budget.
    std::optional<std::size_t> planned_min_budget_bytes = {};
  };

  explicit BudgetTooSmall(const Details& details, bool due_to_accumulation = false);
  BudgetTooSmall(const Details& details, bool due_to_accumulation, std::string holders);
  /// What holds the memory at the smallest budget, in words. The message ends with it.
  const std::string& holders() const { return holders_; }
  const Details& details() const { return details_; }
  /// The first micro-batch fits. The later ones, which run beside its gradients, do not.
  bool is_due_to_accumulation() const { return due_to_accumulation_; }

 private:
  Details details_;
  bool due_to_accumulation_;
  std::string holders_;
};

struct PlanOptions {
  /// The dotted name of the one `Sequential` to plan. By default the planner starts with the one that spreads
  /// the most weights over blocks, and looks at every region only if that is not enough.
  std::optional<std::string> chain = {};
  /// Whether, on CUDA, a checkpoint's inputs may go to pinned host memory.
  bool offload = true;
  /// Costs each block of the chain by running it on the device, rather than by its FLOPs and bytes. It
  /// changes no weight.
  bool measure_time = false;
  /// Whose memory the budget is for. By default the GPU that the step uses, and the CPU if it uses none.
  std::optional<Device> device = {};
  /// Choices that are not the planner's to make. A region that is pinned, and not as a checkpoint, never runs
  /// twice.
  std::vector<RegionChoice> pinned = {};
  /// Whether the model's weights, gradients and optimiser state may wait on the host or in a file. It is off
  /// because they then have no lasting address. It needs `offload`.
  bool homes = false;
  /// With `homes`, caps pinned host memory. By default it is what this machine can spare, if it has the GPU.
  std::optional<std::size_t> host_budget = {};
};

/// Dry-runs a step under each save option once, then answers for any number of budgets. A budget caps
/// reserved bytes. The model and what `step` uses must outlive it. It leaves them as they were.
class Planner {
 public:
  Planner(nn::Module& model, Step step, const PlanOptions& options = {});
  /// For the regions and scans of any step. It needs no modules.
  explicit Planner(Step step, const PlanOptions& options = {});
  Planner(Planner&& other) noexcept;
  Planner& operator=(Planner&& other) noexcept;
  ~Planner();

  /// The cheapest plan whose dry run fits, if any does. A larger budget never costs more, unless it is
  /// one that the model's chain can meet alone.
  std::optional<Plan> try_plan(std::size_t budget_bytes);
  /// The same, or `BudgetTooSmall`.
  Plan plan(std::size_t budget_bytes);
  /// The least budget that has a plan.
  std::size_t min_budget();
  /// What `plan` would throw for a budget that is too small.
  BudgetTooSmall refusal(std::size_t budget_bytes);
  /// What the model's own save options give. It may be over the budget.
  Plan as_is(std::optional<std::size_t> budget_bytes = {});
  /// What holds the memory at the step's peak under that plan, as a refusal says it.
  std::string describe_peak(const Plan& plan) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// `Planner(model, step, options).plan(budget_bytes)`.
Plan plan_memory(nn::Module& model, const Step& step, std::size_t budget_bytes,
                 const PlanOptions& options = {});
Plan plan_memory(const Step& step, std::size_t budget_bytes, const PlanOptions& options = {});
/// For a step that takes its batch size, so that a refusal can also give the largest batch that fits.
Plan plan_memory(nn::Module& model, const std::function<void(std::int64_t)>& step, std::int64_t batch,
                 std::size_t budget_bytes, const PlanOptions& options = {});
Plan plan_memory(const std::function<void(std::int64_t)>& step, std::int64_t batch, std::size_t budget_bytes,
                 const PlanOptions& options = {});

/// Puts the plan's choices in force, and nothing more. They last as long as the model, or until its next
/// plan. Those for regions outside the model hold on this thread.
void apply_schedule(nn::Module& model, const Plan& plan);
/// With no model they hold on this thread until its next plan. An empty `Plan` ends them.
void apply_schedule(const Plan& plan);
/// That, the homes and the budget: the device takes the slab that the plan needs, and is capped at
/// `budget_bytes`. A budget above what the device has free gets a warning.
void apply_plan(nn::Module& model, const Plan& plan);
void apply_plan(const Plan& plan);

/// What is free once halftape's handles exist, plus what it holds, less 512 MiB or 5%, whichever is more.
std::size_t auto_budget(Device device = default_device());

}  // namespace halftape
#pragma GCC visibility pop
