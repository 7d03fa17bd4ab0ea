#include "core/observer.h"

#include <algorithm>
#include <utility>

namespace halftape {

TapeObserver::TapeObserver() : outer_(std::exchange(innermost, this)) {}

TapeObserver::~TapeObserver() {
  TapeObserver** link = &innermost;
  while (*link != this) link = &(*link)->outer_;
  *link = outer_;
}

void TapeObserver::for_each(const std::function<void(TapeObserver&)>& tell) {
  const auto alive = [] {
    std::vector<TapeObserver*> observers;
    for (TapeObserver* next = innermost; next != nullptr; next = next->outer_) observers.push_back(next);
    return observers;
  };
  // A user's hook may end any of them.
  for (TapeObserver* observer : alive()) {
    if (std::ranges::count(alive(), observer) > 0) tell(*observer);
  }
}

}  // namespace halftape
