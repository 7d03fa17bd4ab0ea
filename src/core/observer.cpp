#include "core/observer.h"

#include <utility>

#include "core/dry.h"

namespace halftape {
namespace {

thread_local std::uint64_t observers_made = 0;

}  // namespace

Observer::Observer(ObserverNeeds needs)
    : outer_(std::exchange(innermost, this)), serial_(observers_made++), needs_(needs), dry_run_(dry_state) {}

Observer::~Observer() {
  Observer** link = &innermost;
  while (*link != this) link = &(*link)->outer_;
  *link = outer_;
}

Observer* Observer::next_older(std::uint64_t& serial) {
  for (Observer* next = innermost; next != nullptr; next = next->outer_) {
    if (next->serial_ >= serial || (next->dry_run_ != dry_state && !next->needs_.values)) continue;
    serial = next->serial_;
    return next;
  }
  return nullptr;
}

void note_work(const Work& work) {
  const double repeats = dry_state != nullptr ? dry_state->repeats : 1;
  Observer::tell(&Observer::on_work,
                 Work{repeats * work.matmul_flops, repeats * work.bytes, repeats * work.offloaded_bytes,
                      repeats * work.wide_flops, repeats * work.blocking_bytes});
}

}  // namespace halftape
