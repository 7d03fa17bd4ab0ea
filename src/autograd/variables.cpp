#include "autograd/variables.h"

#include <mutex>
#include <utility>
#include <vector>

#include "autograd/node.h"

namespace halftape {
namespace {

thread_local RestoredVariables* innermost_restorer = nullptr;

/// Any thread may destroy a variable.
std::mutex restorers_mutex;
std::vector<RestoredVariables*> all_restorers;

}  // namespace

std::atomic<int> detail::threads_restoring_variables = 0;

RestoredVariables::RestoredVariables()
    : outer_(std::exchange(innermost_restorer, this)), first_new_storage_(Storage::next_id()) {
  const std::lock_guard lock(restorers_mutex);
  all_restorers.push_back(this);
  ++detail::threads_restoring_variables;
}

RestoredVariables::~RestoredVariables() {
  innermost_restorer = outer_;
  const std::lock_guard lock(restorers_mutex);
  --detail::threads_restoring_variables;
  std::erase(all_restorers, this);
  // The newer values are dropped with the map, after the lock, since that may destroy other variables.
  for (auto& [variable, value] : first_values_) variable->impl_.swap(value);
}

Tensor RestoredVariables::any_changed() const {
  const std::lock_guard lock(restorers_mutex);
  for (const auto& [variable, first] : first_values_) {
    const TensorImpl* now = variable->impl_.get();
    if (now != nullptr && (!first || now->array.lineage() != first->array.lineage())) return *variable;
  }
  return {};
}

void Tensor::remember() noexcept {
  RestoredVariables* restorer = innermost_restorer;
  // Keeping a value that is newer than the restorer would hold memory that the step has freed.
  if (restorer == nullptr || (impl_ && impl_->array.storage().id() >= restorer->first_new_storage_)) return;
  const std::lock_guard lock(restorers_mutex);
  restorer->first_values_.try_emplace(this, impl_);
  is_remembered_ = true;
}

void Tensor::forget() noexcept {
  std::vector<std::shared_ptr<TensorImpl>> dropped_after_the_lock;
  const std::lock_guard lock(restorers_mutex);
  for (RestoredVariables* restorer : all_restorers) {
    if (auto entry = restorer->first_values_.extract(this))
      dropped_after_the_lock.push_back(std::move(entry.mapped()));
  }
}

}  // namespace halftape
