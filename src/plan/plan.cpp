#include <halftape/factories.h>
#include <halftape/ops.h>
#include <halftape/plan.h>

#include <algorithm>

#include "core/check.h"
#include "core/dry.h"
#include "core/log.h"
#include "plan/device.h"
#include "plan/subject.h"

// Putting a plan into effect.

namespace halftape {

namespace {

void apply_with_budget(const Subject& subject, const Plan& plan, Device device) {
  const int threads = device.is_cpu() ? device_properties(device).processors : 0;
  check(!plan.budget_bytes || threads == plan.threads, "apply_plan: the plan's bytes are for ", plan.threads,
        " CPU threads, not ", threads, "; plan again, or call apply_schedule");
  check(plan.peak_reserved_bytes <= plan.budget_bytes.value_or(plan.peak_reserved_bytes),
        "apply_plan: the plan is over its own budget");
  const Plan before = subject.schedule();
  check(subject.model != nullptr || !plan.homes.any(),
        "apply_plan: the plan has homes, so it needs its model");
  subject.set_schedule(plan);
  if (plan.homes.any()) apply_homes(*subject.model, plan.homes);
  if (!plan.budget_bytes) return;
  if (dry_state == nullptr) warn_if_not_free(device, *plan.budget_bytes);
  try {
    set_memory_budget(device, plan.peak_reserved_bytes);
  } catch (const Error&) {
    subject.set_schedule(before);
    throw;
  }
  set_memory_limit(device, plan.stale ? std::nullopt : plan.budget_bytes);
  if (plan.stale)
    write_log(LogLevel::warning,
              "this plan is from an earlier halftape, so its budget is not enforced and may be a little "
              "short; plan again");
}

}  // namespace

void apply_schedule(nn::Module& model, const Plan& plan) { Subject::of(model, plan).set_schedule(plan); }
void apply_schedule(const Plan& plan) { Subject().set_schedule(plan); }
void apply_plan(const Plan& plan) { apply_with_budget({}, plan, plan.device); }

void apply_plan(nn::Module& model, const Plan& plan) {
  const Device home = device_of(model);
  check(home.is_cuda() == plan.model_device.value_or(plan.device).is_cuda(), "apply_plan: the plan is for ",
        plan.model_device ? concat("a model on ", *plan.model_device) : concat(plan.device),
        ", but the model is on ", home);
  // A plan for the model's own GPU follows it to another.
  apply_with_budget(Subject::of(model, plan), plan, plan.model_device ? plan.device : home);
}

std::size_t auto_budget(Device device) {
  const ScopedValue<DryState*> for_real(dry_state, nullptr);
  if (device.is_cuda()) {
    // The context, cuBLASLt's handle and their first kernels take memory of their own.
    const Tensor square = zeros({16, 16}, {.device = device});
    sum(matmul(square, square)).item<float>();
  }
  const std::size_t usable =
      memory_resource(device)->capacity(device).free_bytes + memory_stats(device).reserved_bytes;
  empty_cache(device);
  return usable - std::min(usable, std::max(512 * MiB, usable / 20));
}

}  // namespace halftape
