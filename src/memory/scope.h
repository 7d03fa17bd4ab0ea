#pragma once

#include <string>
#include <utility>

#include "core/export.h"

namespace halftape {

/// Names what this thread is doing, for `OutOfMemory`.
class HT_EXPORT MemoryScope {
 public:
  explicit MemoryScope(std::string name) : name_(std::move(name)), outer_(std::exchange(innermost_, this)) {}
  ~MemoryScope() { innermost_ = outer_; }
  MemoryScope(const MemoryScope&) = delete;
  MemoryScope& operator=(const MemoryScope&) = delete;

  const std::string& name() const { return name_; }

  /// Such as "step/forward".
  static std::string path() { return innermost_ != nullptr ? innermost_->full_name() : ""; }

 private:
  std::string full_name() const { return outer_ != nullptr ? outer_->full_name() + "/" + name_ : name_; }

  static inline thread_local const MemoryScope* innermost_ = nullptr;
  std::string name_;
  const MemoryScope* outer_;
};

}  // namespace halftape
