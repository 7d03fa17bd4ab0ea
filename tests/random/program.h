#pragma once

#include <halftape/dtype.h>
#include <halftape/shape.h>

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <variant>
#include <vector>

// A random program is plain data. `generate` makes one, `run` interprets it, and it prints as Python.

namespace halftape::programs {

/// Names a tensor: a leaf, or a step's result.
struct Value {
  int id;

  bool operator==(const Value&) const = default;
};

using None = std::monostate;
using Argument = std::variant<None, Value, Scalar, Shape, DType>;
using Arguments = std::vector<Argument>;

/// What happens to a leaf before the program uses it. None of it may change the leaf.
enum class Origin {
  bare,
  /// A module registers it, and converts and moves it from FP32 on the CPU.
  in_a_module,
  /// That, and then a second module ties a weight to it.
  tied
};

struct Input {
  Value value;
  Shape shape;
  DType dtype;
  bool trainable;
  /// Every floating type holds them exactly.
  std::vector<double> elements;
  Origin origin = Origin::bare;
};

/// A call of an op in the catalog; or write(a value, a factor), which multiplies it in place; or one of these
/// scopes around a body:
///   checkpoint(the values that are passed in; the body captures the rest)
///   autocast(the half type or None to disable it, cache)
///   saving(the four fields of SavePolicy)
///   no_grad(), whose results are detached
struct Step {
  std::string name;
  Arguments arguments;
  std::vector<Value> results = {};
  std::vector<Step> body = {};
  /// The coarsest type that the op reads, writes or casts to.
  DType precision = DType::f64;
  /// False if the results are exact copies of elements that it read.
  bool rounds = true;

  bool is_scope() const { return !body.empty(); }
};

/// The loss is the sum over the outputs of `value * weights`.
struct Output {
  Value value;
  Value weights;
};

enum class Pass { backward, backward_in_two_halves, grad };

struct Program {
  std::uint64_t seed = 0;
  int value_count = 0;
  std::vector<Input> leaves = {};
  std::vector<Step> steps = {};
  std::vector<Output> outputs = {};
  Pass pass = Pass::backward;
  /// How many nodes ahead backward fetches what was offloaded.
  std::size_t prefetch = 8;
  /// A write first moves the value and its views to a copy, so it reaches nothing that was saved.
  bool copies_on_write = false;
  /// Set if the leaves and their gradients wait away from the device: the bytes of staging.
  std::optional<std::size_t> staging = {};
};

/// The same program for a seed on every machine.
Program generate(std::uint64_t seed);
/// Whether that program may use FP64, which CUDA lacks.
inline bool may_use_fp64(std::uint64_t seed) { return seed % 4 == 0; }

/// With what has no derivative to check, but must not upset saving: NaN and infinity, writes in place,
/// weights that come through modules, offload around everything, and any prefetch distance.
Program roughened(Program program);

/// The values that the ops among `steps` read, at any depth and with repeats.
std::vector<Value> values_read(const std::vector<Step>& steps);
bool has_writes(const std::vector<Step>& steps);
/// With the bodies of checkpoints and save policies in place of those scopes.
Program keeping_everything(Program program);
/// That, with bare leaves and `copies_on_write`: what each way of saving must equal.
Program plainest(Program program);

std::ostream& operator<<(std::ostream& out, const Step& step);
std::ostream& operator<<(std::ostream& out, const Program& program);

}  // namespace halftape::programs
