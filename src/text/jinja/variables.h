#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace halftape::jinja {

/// A rendering's variables, by the parser's numbers. Each number holds its innermost value, so a look-up
/// searches nothing, and a scope puts back at its end the values that it covered.
class Variables {
 public:
  /// A macro sees the top level's variables, but not its caller's.
  enum class Outer { visible, hidden };

  class Scope {
   public:
    explicit Scope(Variables& variables, Outer outer = Outer::visible)
        : owner_(variables),
          covered_before_(variables.covered_.size()),
          first_visible_(variables.first_visible_) {
      ++owner_.depth_;
      if (outer == Outer::hidden) owner_.first_visible_ = owner_.depth_;
    }

    ~Scope() {
      for (auto& covered = owner_.covered_; covered.size() > covered_before_; covered.pop_back())
        owner_.locals_[covered.back().first] = std::move(covered.back().second);
      owner_.first_visible_ = first_visible_;
      --owner_.depth_;
    }

    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Variables& owner_;
    std::size_t covered_before_;
    int first_visible_;
  };

  explicit Variables(std::size_t count) : top_level_(count), locals_(count) {}

  const Value* find(std::size_t slot) const {
    if (locals_[slot].depth >= first_visible_) return &locals_[slot].value;
    const std::optional<Value>& value = top_level_[slot];
    return value ? &*value : nullptr;
  }

  void set(std::size_t slot, const Value& value) {
    if (depth_ == 0) {
      top_level_[slot] = value;
      return;
    }
    if (locals_[slot].depth != depth_) covered_.emplace_back(slot, std::move(locals_[slot]));
    locals_[slot] = {value, depth_};
  }

 private:
  struct Local {
    Value value;
    int depth = 0;
  };

  std::vector<std::optional<Value>> top_level_;
  std::vector<Local> locals_;
  std::vector<std::pair<std::size_t, Local>> covered_;
  int depth_ = 0;
  int first_visible_ = 1;
};

}  // namespace halftape::jinja
