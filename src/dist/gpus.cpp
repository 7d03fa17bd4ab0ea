#include "dist/gpus.h"

#include <halftape/error.h>
#include <halftape/factories.h>

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "core/check.h"
#include "core/log.h"
#include "dist/nccl.h"

namespace halftape::dist {
namespace {

class ThroughTheHost final : public Group {
 public:
  explicit ThroughTheHost(Group& hosts) : Group(hosts.place()), hosts_(hosts) {}

  void start_sum(const Tensor& tensor) override { hosts_.start_sum(fetch(tensor)); }
  void start_broadcast(const Tensor& tensor) override { hosts_.start_broadcast(fetch(tensor)); }

  void wait() override {
    // By address, as NCCL writes: a new version would tell `DataParallel` that backward had added to it.
    for (const auto& [tensor, copy] : std::exchange(in_flight_, {}))
      from_blob(tensor.data_ptr(), tensor.shape(), {tensor.dtype(), tensor.device()}).copy_(copy);
  }

 private:
  Tensor fetch(const Tensor& tensor) {
    return in_flight_.emplace_back(tensor.detach(), tensor.detach().to(Device::cpu())).second;
  }

  Group& hosts_;
  std::vector<std::pair<Tensor, Tensor>> in_flight_;
};

/// Runs `attempt` on every rank. If any fails, all get a reason.
std::optional<std::string> failure_of(Group& hosts, const std::function<void()>& attempt) {
  std::optional<std::string> own;
  try {
    attempt();
  } catch (const Error& error) {
    own = error.what();
  }
  const Tensor failures = full({}, own ? 1 : 0, {DType::i64});
  hosts.start_sum(failures);
  hosts.wait();
  return own || failures.item<std::int64_t>() == 0 ? own : "NCCL failed on another rank";
}

}  // namespace

std::unique_ptr<Group> join_gpus(Group& hosts, Device device, std::chrono::duration<double> timeout) {
  std::unique_ptr<NcclEngine> nccl;
  std::optional<std::string> failure = failure_of(hosts, [&] {
    if constexpr (HALFTAPE_NCCL != 0) nccl = load_nccl(hosts.place(), device, timeout);
    check(nccl != nullptr, "halftape was built without NCCL");
  });
  if (!failure) failure = failure_of(hosts, [&] { nccl->connect(hosts); });
  if (!failure) return nccl;
  write_log(LogLevel::warning, concat("the GPUs exchange through host memory, which is slow: ", *failure));
  return std::make_unique<ThroughTheHost>(hosts);
}

}  // namespace halftape::dist
