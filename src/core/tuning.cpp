#include <halftape/tuning.h>

#include <atomic>

#include "core/lasting.h"
#include "core/state.h"

namespace halftape {
namespace {

std::atomic<bool> tf32_allowed = false;
std::atomic<bool> autotune_enabled = false;
std::atomic<bool> determinism_required = true;
std::atomic<bool> device_restored = true;

void set_switch(std::atomic<bool>& setting, bool value) {
  if (setting.exchange(value) != value) switches_revision().advance();
}

}  // namespace

const Revision& switches_revision() {
  static const Revision* const revision = new Revision;  // A static's destructor may still flip a switch.
  return *revision;
}

void set_allow_tf32(bool allow) {
  if (std::optional<Replay>& replay = execution_state().replay)
    replay->allows_tf32 = allow;
  else
    set_switch(tf32_allowed, allow);
}

bool allow_tf32() {
  const std::optional<Replay>& replay = execution_state().replay;
  return replay ? replay->allows_tf32 : tf32_allowed.load();
}

void set_matmul_autotune(bool enable) { set_switch(autotune_enabled, enable); }
bool matmul_autotune() { return autotune_enabled; }

void set_deterministic(bool enable) { set_switch(determinism_required, enable); }
bool deterministic() { return determinism_required; }

void set_restore_cuda_device(bool enable) { device_restored = enable; }
bool restore_cuda_device() { return device_restored; }

void optimize_memory_efficient_ops() {
  set_allow_tf32(true);
  set_matmul_autotune(true);
  set_deterministic(false);
}

}  // namespace halftape
