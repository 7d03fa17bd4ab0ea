#include "plan/holders.h"

#include <algorithm>
#include <map>
#include <span>

#include "autograd/backward.h"
#include "core/text.h"
#include "plan/dry_run.h"
#include "saving/region.h"

namespace halftape {
namespace {

/// Less than this share of the peak is not worth a word.
constexpr std::int64_t least_share = 100;
/// A holder is named by this many regions, outermost first.
constexpr std::size_t named_depth = 2;

/// Puts each allocation down to the region whose forward, replay or backward made it.
class HolderWatcher final : public Observer {
 public:
  explicit HolderWatcher(Device device) : device_(device), start_(memory_stats(device)) {}

  void on_enter(const Region& region) override {
    const bool named = open_.size() <= named_depth && !region.step();
    open_.push_back(named ? names_.size() : open_.back());
    if (named) holder_named_[names_.emplace_back(region.label().path)] = open_.back();
    holder_from_node_[Node::next_sequence()] = open_.back();
  }

  void on_leave(const Region&) override {
    open_.pop_back();
    holder_from_node_[Node::next_sequence()] = open_.back();
  }

  void before_gradient(Backward& pass) override {
    in_backward_ = std::prev(holder_from_node_.upper_bound(pass.node().sequence))->second;
  }
  void on_backward_end(const Engine&) override { in_backward_ = 0; }

  void on_memory(const Device& device, const Allocation& allocation, std::int64_t change) override {
    if (device == device_) events_.push_back({allocation.serial, allocation.category, change, holder_now()});
  }

  void on_adjustable(std::string_view setting) override {
    if (!events_.empty()) settings_[events_.back().serial] = setting;
  }

  std::string describe(std::size_t slack) const {
    const auto [peak, end] = highest(false);
    MemoryBreakdown live = start_.live;
    std::map<std::uint64_t, Event> alive;
    for (const Event& event : std::span(events_).first(end)) {
      live[event.category] += event.change;
      if (event.change > 0) alive[event.serial] = event;
      if (event.change < 0) alive.erase(event.serial);
    }
    std::map<std::size_t, std::int64_t> by_holder;
    std::string_view setting;
    for (const auto& [serial, event] : alive) {
      if (event.category == MemoryCategory::activations) by_holder[event.holder] += event.change;
      if (settings_.contains(serial)) setting = settings_.at(serial);
    }
    std::multimap<std::int64_t, std::string, std::greater<>> largest;
    for (const auto& [holder, bytes] : by_holder) {
      if (bytes >= peak / least_share)
        largest.emplace(bytes, concat(format_bytes(bytes), ' ', holder > 0 ? "in " : "", names_[holder]));
    }
    std::vector<std::string> holders;
    for (const auto& entry : largest) holders.push_back(entry.second);

    std::string text = "At its peak that holds " + to_string(live);
    if (static_cast<std::int64_t>(slack) >= peak / 10)
      text += concat(", with ", format_bytes(slack), " free between them");
    if (!holders.empty()) text += ". Of the activations, " + listing(holders, 3);
    if (by_holder[0] >= peak / 4)
      text += ". A plan can drop only what is inside a module's call, a region or a scan";
    if (const std::int64_t gain = peak - highest(true).first; !setting.empty() && gain >= peak / least_share)
      text += concat(". Lowering ", setting, " would free up to ", format_bytes(gain),
                     ", and change the last bits");
    return text;
  }

 private:
  struct Event {
    std::uint64_t serial;
    MemoryCategory category;
    std::int64_t change;
    std::size_t holder;
  };

  std::size_t holder_now() const {
    if (open_.size() > 1) return open_.back();
    if (!execution_state().replay || Region::innermost() == nullptr) return in_backward_;
    // A replay announces no regions, so its holder is the innermost named one that its path goes through.
    std::string_view path = Region::innermost()->label().path;
    for (std::size_t end = path.size(); end != path.npos; end = path.rfind('.')) {
      path = path.substr(0, end);
      if (const auto named = holder_named_.find(path); named != holder_named_.end()) return named->second;
    }
    return in_backward_;
  }

  /// The peak of live bytes, and how many events lead to it.
  std::pair<std::int64_t, std::size_t> highest(bool without_adjustable) const {
    auto live = static_cast<std::int64_t>(start_.live_bytes);
    std::pair<std::int64_t, std::size_t> peak{live, 0};
    for (std::size_t i = 0; i < events_.size(); ++i) {
      if (!without_adjustable || !settings_.contains(events_[i].serial)) live += events_[i].change;
      if (live > peak.first) peak = {live, i + 1};
    }
    return peak;
  }

  Device device_;
  MemoryStats start_;
  std::vector<std::string> names_{"outside any region"};
  std::map<std::string, std::size_t, std::less<>> holder_named_;
  std::vector<std::size_t> open_{0};
  std::map<std::uint64_t, std::size_t> holder_from_node_{{0, 0}};
  std::size_t in_backward_ = 0;
  std::vector<Event> events_;
  std::map<std::uint64_t, std::string_view> settings_;
};

}  // namespace

std::string describe_peak(const Subject& subject, const Plan& plan, const Step& step, Device device) {
  const DrySteps dry(device);
  subject.set_schedule(plan, true);
  step();  // The first may make state that stays.
  HolderWatcher watcher(device);
  step();
  return watcher.describe(plan.peak_reserved_bytes - std::min(plan.peak_bytes, plan.peak_reserved_bytes));
}

}  // namespace halftape
