#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "random/catalog.h"
#include "random/dice.h"

namespace halftape::programs {

enum class Elements { floating, numbers, booleans, any };

struct Wanted {
  Elements elements = Elements::floating;
  int min_rank = 0;
  int max_rank = 5;
  /// How many of the last dimensions may not be empty.
  int filled = 0;
};

/// A program as it grows. It runs each step at once, and keeps only those whose results are of moderate size,
/// well conditioned and clear of kinks by more than rounding can move them. The exception is an input that no
/// type rounds: it may sit right on a kink, since every run then sees the same tie.
///
/// Only shapes, types and FP64 values decide, so a machine's own rounding does not change the program.
class Draft : public Dice {
 public:
  Draft(std::uint64_t seed, std::vector<DType> floating_types);

  /// Adds a call of `op` and what its arguments need, or changes nothing and returns false.
  bool try_op(const CatalogOp& op);
  /// Gives the steps that `add_steps` adds, instead of keeping them.
  std::vector<Step> nested(const std::function<void()>& add_steps);
  void append(Step scope) { program_.steps.push_back(std::move(scope)); }
  /// From now on `pick` mostly gives this one, so that many ops save it.
  void focus_on(Value value) { focus_ = value; }
  const Program& program() const { return program_; }

  // The rest is for drawing arguments.

  Shape shape(Value value) const { return facts_[value.id].shape; }
  DType dtype(Value value) const { return facts_[value.id].dtype; }
  /// Whether every run gives it the same elements.
  bool is_exact(Value value) const { return facts_[value.id].exact; }
  /// As the FP64 run has it.
  Tensor wide(Value value) const { return wide_[value.id]; }

  DType floating_type() { return among(floating_types_); }
  /// Mostly small, at times 0, at times past a vector's width.
  int size();
  /// A shape that broadcasts to `shape`.
  Shape narrowed(Shape shape);
  /// A shape that broadcasts with `shape`.
  Shape compatible(const Shape& shape);

  /// Adds a step, or abandons the op that is being tried.
  Value emit(std::string_view name, Arguments arguments);
  Value leaf(const Shape& shape, DType dtype, bool trainable, const std::function<double()>& element);
  /// A new leaf, or a view of one.
  Value fresh(const Shape& shape, DType dtype);
  /// Most often the newest value that suits.
  Value pick(const Wanted& wanted = {});
  /// An old value if one can be made to fit, or a fresh one.
  Value shaped(const Shape& sizes, DType type);
  /// One that broadcasts with `other`.
  Value partner(Value other, Elements elements);

 private:
  struct Facts {
    Shape shape;
    DType dtype;
    bool exact;
    /// How far the noisy runs are from the FP64 one.
    double error = 0;
  };

  DType type_for(Elements elements);
  std::vector<Value> those(const std::function<bool(const Facts&)>& suits) const;
  Value random_leaf(const Shape& shape, DType dtype);
  void evaluate(Step& step, const CatalogOp& op);
  bool is_clear_of_kinks(const Step& step, Kink kink) const;

  std::vector<DType> floating_types_;
  Program program_;
  std::vector<Facts> facts_;
  Tensors written_;
  Tensors wide_;
  std::array<Tensors, 3> noisy_;
  Dice noise_;
  std::optional<Value> focus_;
};

}  // namespace halftape::programs
