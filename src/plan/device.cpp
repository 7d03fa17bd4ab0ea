#include "plan/device.h"

#include <algorithm>
#include <map>

#include "core/check.h"
#include "core/dry.h"
#include "core/log.h"
#include "plan/dry_run.h"

namespace halftape {
namespace {

/// Adds up the bytes that each GPU is asked for.
class GpuTally final : public Observer {
 public:
  explicit GpuTally(const nn::Module* model) {
    if (model == nullptr) return;
    for (const Tensors& tensors : {model->parameters(), model->buffers()}) {
      for (const Tensor& tensor : tensors) add(tensor.device(), tensor.nbytes());
    }
  }

  void on_memory(const Device& device, const Allocation&, std::int64_t change) override {
    if (change > 0) add(device, change);
  }

  std::size_t gpus() const { return bytes_.size(); }

  Device busiest() const {
    if (bytes_.empty()) return uses_cpu_ ? Device::cpu() : default_device();
    return Device::cuda(
        std::ranges::max_element(bytes_, {}, [](const auto& gpu) { return gpu.second; })->first);
  }

 private:
  void add(Device device, std::size_t bytes) {
    if (device.is_cuda())
      bytes_[device.index()] += bytes;
    else
      uses_cpu_ = true;
  }

  std::map<int, std::size_t> bytes_;
  bool uses_cpu_ = false;
};

}  // namespace

Device device_of(const nn::Module& model) { return GpuTally(&model).busiest(); }

Device device_to_plan(const nn::Module* model, const Step& step) {
  const DrySteps dry(GpuTally(model).busiest());
  GpuTally tally(model);
  step();
  if (tally.gpus() > 1) {
    write_log(LogLevel::warning, concat("plan: the step uses ", tally.gpus(), " GPUs, and the budget is for ",
                                        tally.busiest(), " alone; choose one with PlanOptions::device"));
  }
  return tally.busiest();
}

void warn_if_not_free(Device device, std::size_t budget_bytes) {
  if (device.index() >= cuda_device_count()) return;
  const ScopedValue<DryState*> for_real(dry_state, nullptr);
  const std::size_t usable =
      memory_resource(device)->capacity(device).free_bytes + memory_stats(device).reserved_bytes;
  if (budget_bytes <= usable) return;
  write_log(LogLevel::warning,
            concat("the budget of ", format_bytes(budget_bytes), " is more than the ", format_bytes(usable),
                   " that ", device, " has free, so a step within it can still run out of memory"));
}

}  // namespace halftape
