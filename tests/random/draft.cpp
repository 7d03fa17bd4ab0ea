#include "random/draft.h"

#include <halftape/error.h>
#include <halftape/ops.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include "random/rounding.h"

namespace halftape::programs {
namespace {

constexpr int most_elements = 600;
constexpr double largest_element = 64;
constexpr double largest_relative_error = 1.0 / 16;
/// Leaves are multiples of this, up to 2.
constexpr double grid = 1.0 / 16;
/// A kink is this many errors away, and further than finite differences reach.
constexpr double errors_to_kink = 8;
constexpr double nearest_kink = 0x1p-8;

struct Abandoned {};

void abandon_unless(bool condition) {
  if (!condition) throw Abandoned();
}

bool has_elements(DType dtype, Elements elements) {
  if (elements == Elements::floating) return is_floating(dtype);
  return elements == Elements::any || (elements == Elements::booleans) == (dtype == DType::boolean);
}

bool broadcast_together(const Shape& a, const Shape& b) {
  for (int i = 1; i <= std::min(a.size(), b.size()); ++i) {
    if (a[-i] != b[-i] && a[-i] != 1 && b[-i] != 1) return false;
  }
  return true;
}

DType coarser(DType floating, DType other) {
  return is_floating(other) && roundoff(other) > roundoff(floating) ? other : floating;
}

/// How far each element of a call is from the op's kink.
std::vector<double> gaps_to(Kink kink, const Call& call) {
  const auto operand = [&](int i) { return call[i].defined() ? call[i].to(DType::f64) : call.operand(i); };
  if (kink == Kink::at_tie) return (operand(0) - operand(1)).to_vector<double>();
  const int i = kink == Kink::pole_of_second ? 1 : 0;
  std::vector<double> elements = call[i].defined() ? call[i].to_vector<double>() : std::vector{call.real(i)};
  if (kink != Kink::at_repeat) return elements;
  std::ranges::sort(elements);
  std::vector<double> gaps;
  for (std::size_t j = 1; j < elements.size(); ++j) gaps.push_back(elements[j] - elements[j - 1]);
  return gaps;
}

}  // namespace

Draft::Draft(std::uint64_t seed, std::vector<DType> floating_types)
    : Dice(seed), floating_types_(std::move(floating_types)), program_{.seed = seed}, noise_(~seed) {
  manual_seed(seed);
}

bool Draft::try_op(const CatalogOp& op) {
  const int values = program_.value_count;
  const std::size_t leaves = program_.leaves.size();
  const std::size_t steps = program_.steps.size();
  const RandomState random = random_state();
  try {
    emit(op.name, op.draw(*this));
    return true;
  } catch (const Abandoned&) {
    program_.value_count = values;
    program_.leaves.resize(leaves);
    program_.steps.resize(steps);
    facts_.resize(values);
    written_.resize(values);
    wide_.resize(values);
    for (Tensors& noisy : noisy_) noisy.resize(values);
    set_random_state(random);
    return false;
  }
}

std::vector<Step> Draft::nested(const std::function<void()>& add_steps) {
  std::vector<Step> outer = std::exchange(program_.steps, {});
  add_steps();
  return std::exchange(program_.steps, std::move(outer));
}

Value Draft::emit(std::string_view name, Arguments arguments) {
  Step step{std::string(name), std::move(arguments)};
  try {
    evaluate(step, op_named(name));
  } catch (const Error& error) {
    std::ostringstream message;
    message << error.what() << "\nin " << step << "after, with the open scopes left out,\n" << program_;
    throw Error(message.str());
  }
  program_.steps.push_back(std::move(step));
  return program_.steps.back().results[0];
}

void Draft::evaluate(Step& step, const CatalogOp& op) {
  const RandomState random = random_state();
  const auto run_on = [&](Tensors& values, const Evaluate& how) {
    set_random_state(random);
    for (const Tensor& result : how(step, Call(step, values))) values.push_back(result);
  };
  run_on(written_, as_written);
  for (int id = program_.value_count; id < std::ssize(written_); ++id) {
    abandon_unless(written_[id].numel() <= most_elements);
    step.results.push_back({id});
    step.precision = coarser(step.precision, written_[id].dtype());
  }

  bool exact = true;
  bool one_type = true;
  for (const Argument& argument : step.arguments) {
    if (const Scalar* number = std::get_if<Scalar>(&argument)) exact &= std::fmod(number->real(), grid) == 0;
    if (const Value* value = std::get_if<Value>(&argument)) {
      exact &= is_exact(*value);
      one_type &= dtype(*value) == written_[program_.value_count].dtype();
      step.precision = coarser(step.precision, dtype(*value));
    }
  }
  if (op.arithmetic == Arithmetic::multiplies_matrices && step.precision != DType::f64)
    step.precision = coarser(step.precision, autocast_dtype(Device::cpu()).value_or(DType::f64));
  const bool is_pole = op.kink == Kink::pole_of_first || op.kink == Kink::pole_of_second;
  abandon_unless((exact && !is_pole) || is_clear_of_kinks(step, op.kink));
  if (step.name == "pow" && std::holds_alternative<Value>(step.arguments[0])) {
    // Only a whole exponent takes a base that rounding could make negative.
    const Scalar* exponent = std::get_if<Scalar>(&step.arguments[1]);
    abandon_unless((exponent != nullptr && exponent->real() >= 0 && std::fmod(exponent->real(), 1) == 0) ||
                   is_clear_of_kinks(step, Kink::pole_of_first));
  }
  step.rounds = op.arithmetic != Arithmetic::none || !(exact || (one_type && op.kink == Kink::none));

  run_on(wide_, in_fp64);
  for (Tensors& noisy : noisy_) run_on(noisy, with_noise(noise_));
  for (const auto [id] : step.results) {
    const DType type = written_[id].dtype();
    Facts facts{written_[id].shape(), type, !is_floating(type) || (exact && !step.rounds)};
    for (const Tensors& noisy : noisy_) facts.error = std::max(facts.error, distance(noisy[id], wide_[id]));
    const double scale = std::max(magnitude(wide_[id]), 1.0);
    abandon_unless(scale <= largest_element && facts.error <= largest_relative_error * scale);
    facts_.push_back(facts);
    ++program_.value_count;
  }
}

bool Draft::is_clear_of_kinks(const Step& step, Kink kink) const {
  if (kink == Kink::none) return true;
  double error = 0;
  for (const auto [id] : values_read({step}))
    error += facts_[id].error + roundoff(step.precision) * std::max(magnitude(wide_[id]), 1.0);
  const double margin = std::max(errors_to_kink * error, nearest_kink);
  return std::ranges::all_of(gaps_to(kink, Call(step, wide_)),
                             [&](double gap) { return std::abs(gap) > margin; });
}

int Draft::size() {
  if (one_in(40)) return 0;
  return one_in(12) ? among({8, 9, 16, 17, 33}) : between(1, 4);
}

Shape Draft::narrowed(Shape shape) {
  while (!shape.empty() && one_in(4)) shape.erase(0);
  Shape narrow;
  for (const std::int64_t size : shape) narrow.push_back(one_in(4) ? 1 : size);
  return narrow;
}

Shape Draft::compatible(const Shape& shape) {
  Shape other = one_in(2) ? shape : narrowed(shape);
  for (int i = 1; i <= other.size(); ++i) {
    if (shape[-i] == 1 && one_in(3)) other[-i] = size();
  }
  if (other.size() == shape.size() && other.size() < 3 && one_in(6)) other.insert(0, size());
  return other;
}

DType Draft::type_for(Elements elements) {
  if (elements == Elements::booleans || (elements == Elements::any && one_in(8))) return DType::boolean;
  if (elements != Elements::floating && one_in(5)) return among({DType::u8, DType::i32, DType::i64});
  return floating_type();
}

Value Draft::leaf(const Shape& shape, DType dtype, bool trainable, const std::function<double()>& element) {
  Input input{{program_.value_count++}, shape, dtype, false, std::vector<double>(shape.numel())};
  std::ranges::generate(input.elements, element);
  facts_.push_back({shape, dtype, true});
  written_.push_back(tensor_of(input));
  wide_.push_back(widened(written_.back()));
  for (Tensors& noisy : noisy_) noisy.push_back(wide_.back());
  input.trainable = trainable;
  program_.leaves.push_back(std::move(input));
  return program_.leaves.back().value;
}

Value Draft::random_leaf(const Shape& shape, DType dtype) {
  abandon_unless(shape.numel() <= most_elements);
  if (dtype == DType::boolean) return leaf(shape, dtype, false, [&] { return one_in(3) ? 0 : 1; });
  if (!is_floating(dtype))
    return leaf(shape, dtype, false, [&] { return between(dtype == DType::u8 ? 0 : -3, 3); });
  const bool trainable = !one_in(5);
  const int stride = one_in(5) ? 16 : 1;  // Few different values make many ties.
  return leaf(shape, dtype, trainable, [&] { return between(-32 / stride, 32 / stride) * stride * grid; });
}

Value Draft::fresh(const Shape& shape, DType dtype) {
  if (shape.empty() || !one_in(3)) return random_leaf(shape, dtype);
  const int dim = between(0, shape.size() - 1);
  Shape source = shape;
  switch (between(0, 2)) {
    case 0: std::swap(source[dim], source[-1]); return emit("transpose", {fresh(source, dtype), dim, -1});
    case 1: {
      const int step = between(1, 2);
      source[dim] = 1 + step * shape[dim];
      return emit("slice", {fresh(source, dtype), dim, 1, source[dim], step});
    }
    default: return emit("expand", {fresh(narrowed(shape), dtype), shape});
  }
}

std::vector<Value> Draft::those(const std::function<bool(const Facts&)>& suits) const {
  std::vector<Value> found;
  for (int id = 0; id < program_.value_count; ++id) {
    if (suits(facts_[id])) found.push_back({id});
  }
  return found;
}

Value Draft::pick(const Wanted& wanted) {
  const std::vector<Value> found = those([&](const Facts& facts) {
    const Shape& sizes = facts.shape;
    return has_elements(facts.dtype, wanted.elements) && sizes.size() >= wanted.min_rank &&
           sizes.size() <= wanted.max_rank &&
           std::count(sizes.end() - std::min(wanted.filled, sizes.size()), sizes.end(), 0) == 0;
  });
  if (focus_ && std::ranges::count(found, *focus_) > 0 && !one_in(4)) return *focus_;
  if (!found.empty() && !one_in(10)) return one_in(3) ? among(found) : found.back();
  Shape sizes;
  for (int left = between(wanted.min_rank, std::min(wanted.max_rank, 4)); left > 0; --left)
    sizes.push_back(std::max(size(), left <= wanted.filled ? 1 : 0));
  return fresh(sizes, type_for(wanted.elements));
}

Value Draft::shaped(const Shape& sizes, DType type) {
  const std::vector<Value> found = those([&](const Facts& facts) {
    return facts.shape.numel() == sizes.numel() &&
           (is_floating(type) ? is_floating(facts.dtype) : facts.dtype == type);
  });
  if (found.empty() || one_in(3)) return fresh(sizes, type);
  Value value = among(found);
  if (shape(value) != sizes) value = emit("reshape", {value, sizes});
  return dtype(value) == type ? value : emit("cast", {value, type});
}

Value Draft::partner(Value other, Elements elements) {
  const std::vector<Value> found = those([&](const Facts& facts) {
    return has_elements(facts.dtype, elements) && broadcast_together(facts.shape, shape(other));
  });
  if (!found.empty() && one_in(2)) return among(found);
  const Shape sizes = compatible(shape(other));
  return fresh(sizes, type_for(elements));
}

}  // namespace halftape::programs
