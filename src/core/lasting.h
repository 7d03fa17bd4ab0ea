#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/dry.h"
#include "core/observer.h"

// Host state that lasts from step to step, such as a module's mode, announces its changes here. That lets a
// dry run undo them, and tells a CUDA graph when it no longer stands for its step.

namespace halftape {

inline void note_created(const void* object) { Observer::tell(&Observer::on_created, object); }

/// Call before changing the object.
template <class T>
void note_change(const std::shared_ptr<T>& object) {
  if (!Observer::any()) return;
  const auto snapshot = [&]() -> std::function<void()> {
    return [object, before = *object] { *object = before; };
  };
  Observer::tell(&Observer::before_change, object.get(), std::cref(snapshot));
}

/// Counts the changes to one object's settings. Copies share the count.
class Revision {
 public:
  std::uint64_t number() const { return *number_; }
  const void* identity() const { return number_.get(); }

  /// Call where a step's host code depends on the settings.
  void note_read() const { Observer::tell(&Observer::on_read, *this); }
  void advance() const {
    if (dry_state == nullptr) ++*number_;
  }

 private:
  std::shared_ptr<std::atomic<std::uint64_t>> number_ = std::make_shared<std::atomic<std::uint64_t>>(0);
};

/// Of the process-wide switches, on which every step depends.
const Revision& switches_revision();

}  // namespace halftape
