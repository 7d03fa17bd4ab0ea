#include <algorithm>
#include <optional>

#include "random/draft.h"

namespace halftape::programs {
namespace {

constexpr int deepest_scope = 4;
constexpr int tries_per_op = 4;

std::vector<DType> floating_types_for(std::uint64_t seed) {
  using enum DType;
  if (may_use_fp64(seed)) return seed % 16 == 0 ? std::vector{f64, f32, f16, bf16} : std::vector{f64};
  return seed % 4 == 1 ? std::vector{f32} : std::vector{f32, f32, f16, bf16};
}

class Generator {
 public:
  explicit Generator(std::uint64_t seed) : draft_(seed, floating_types_for(seed)) {}

  Program finish() {
    // Seeds take turns, so that even a short run has every op.
    add_op(catalog()[draft_.program().seed % catalog().size()]);
    add_body(draft_.between(3, 15));
    std::vector<Output> outputs = choose_outputs();
    Program program = draft_.program();
    program.outputs = std::move(outputs);
    program.pass = draft_.among({Pass::backward, Pass::backward, Pass::backward_in_two_halves, Pass::grad});
    return program;
  }

 private:
  /// With few kinds of op in a program they meet each other, as fused gradients and recomputed chains need.
  void add_body(int count) {
    const int theme = draft_.between(1, 7);
    if (theme == 1) {
      use({"gelu", "swiglu", "layer_norm", "dropout", "dropout", "transpose", "linear", "linear", "mul"});
      return add_scope({"saving", {true, true, true, draft_.one_in(2)}}, count, 0);
    }
    if (theme == 7) return add_savers_of_one_value(count);
    if (theme == 2) {
      use({"add", "linear", "add_linear", "layer_norm", "add_layer_norm", "gelu", "dropout",
           "scaled_dot_product_attention", "embedding", "linear_cross_entropy"});
    } else {
      for (int left = draft_.between(4, 30); left > 0; --left)
        ops_.push_back(&catalog()[draft_.between(0, std::ssize(catalog()) - 1)]);
    }
    add_steps(count, 0);
  }

  /// These gradients write over what they saved or were given, wherever they can. The last op's runs first,
  /// while the others have yet to fetch the value.
  void add_savers_of_one_value(int count) {
    const Shape shape{draft_.between(1, 4), draft_.between(2, 5)};
    const auto element = [&] { return draft_.between(-16, 16) / 16.0; };
    draft_.focus_on(draft_.emit("mul", {draft_.leaf(shape, draft_.floating_type(), true, element), 2}));
    const Step offloading{"saving", {false, false, false, true}};
    use({"cross_entropy", "mul", "gelu", "layer_norm", "linear", "swiglu", "custom_square",
         "custom_product"});
    add_scope(offloading, count, 0);
    use({"cross_entropy"});
    add_scope(offloading, 1, deepest_scope);
  }

  void use(std::initializer_list<const char*> names) {
    ops_.clear();
    for (const char* name : names) ops_.push_back(&op_named(name));
  }

  void add_steps(int count, int depth) {
    while (count > 0) {
      const bool opens_scope = depth < deepest_scope && draft_.one_in(3);
      const int used = opens_scope ? draft_.between(1, count) : 1;
      if (opens_scope)
        add_scope(empty_scope(), used, depth);
      else
        add_op(*draft_.among(ops_));
      count -= used;
    }
  }

  void add_op(const CatalogOp& op) {
    for (int i = 0; i < tries_per_op; ++i) {
      if (draft_.try_op(op)) return;
    }
  }

  Step empty_scope() {
    const int roll = draft_.between(1, 20);
    if (roll <= 9) return {"checkpoint", {}};
    if (roll <= 14)
      return {"autocast", {draft_.among<Argument>({DType::f16, DType::bf16, None()}), !draft_.one_in(4)}};
    if (roll <= 19)
      return {"saving", {!draft_.one_in(3), !draft_.one_in(3), draft_.one_in(2), draft_.one_in(2)}};
    return {"no_grad", {}};
  }

  void add_scope(Step scope, int count, int depth) {
    std::optional<Autocast> autocast;
    if (scope.name == "autocast") autocast.emplace(autocast_options(scope));
    scope.body = draft_.nested([&] { add_steps(count, depth + 1); });
    for (const Step& step : scope.body)
      scope.results.insert(scope.results.end(), step.results.begin(), step.results.end());
    if (scope.name == "checkpoint") {
      for (const Value value : values_read(scope.body)) {
        if (std::ranges::count(scope.results, value) == 0 && draft_.one_in(2))
          scope.arguments.emplace_back(value);
      }
    }
    if (scope.is_scope()) draft_.append(std::move(scope));
  }

  /// Most results that nothing reads, and a few that something does.
  std::vector<Output> choose_outputs() {
    const std::vector<Value> read = values_read(draft_.program().steps);
    const auto weight = [&] { return draft_.among({-1.0, -0.75, -0.5, 0.5, 0.625, 1.0}); };
    std::vector<Output> outputs;
    for (const Step& step : draft_.program().steps) {
      for (const Value value : step.results) {
        const bool is_exception = draft_.one_in(10);
        if (is_floating(draft_.dtype(value)) && (std::ranges::count(read, value) == 0) != is_exception)
          outputs.push_back({value, draft_.leaf(draft_.shape(value), draft_.dtype(value), false, weight)});
      }
    }
    return outputs;
  }

  Draft draft_;
  std::vector<const CatalogOp*> ops_;
};

}  // namespace

Program generate(std::uint64_t seed) { return Generator(seed).finish(); }

}  // namespace halftape::programs
