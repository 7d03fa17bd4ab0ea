#include "random/program.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <ostream>
#include <utility>

namespace halftape::programs {
namespace {

std::vector<Step> without_saving_scopes(std::vector<Step> steps) {
  std::vector<Step> plain;
  for (Step& step : steps) {
    step.body = without_saving_scopes(std::move(step.body));
    if (step.name == "checkpoint" || step.name == "saving")
      plain.insert(plain.end(), step.body.begin(), step.body.end());
    else
      plain.push_back(std::move(step));
  }
  return plain;
}

struct Printer {
  /// GoogleTest's streams would print 0.1 with 17 digits.
  explicit Printer(std::ostream& stream) : out(stream << std::setprecision(6)) {}

  std::ostream& out;

  void operator()(None) const { out << "None"; }
  void operator()(Value value) const { out << 'v' << value.id; }
  void operator()(const Shape& shape) const { out << shape; }
  void operator()(DType dtype) const { out << dtype; }
  void operator()(double element) const { out << element; }
  void operator()(const Argument& argument) const { std::visit(*this, argument); }
  void operator()(Output output) const {
    out << "(v" << output.value.id << ", v" << output.weights.id << ')';
  }

  void operator()(Scalar number) const {
    if (number.dtype() == DType::boolean)
      out << (number.integer() != 0 ? "True" : "False");
    else if (number.dtype() == DType::i64)
      out << number.integer();
    else
      out << number.real() << (number.real() == std::trunc(number.real()) ? ".0" : "");
  }

  template <class T>
  void list(const std::vector<T>& items) const {
    const char* separator = "";
    for (const T& item : items) {
      out << std::exchange(separator, ", ");
      (*this)(item);
    }
  }

  void line(const Step& step, int indent) const {
    out << std::setw(indent) << "";
    if (!step.is_scope()) list(step.results);
    out << (step.is_scope() ? "with " : step.results.empty() ? "" : " = ") << step.name << '(';
    list(step.arguments);
    out << (step.is_scope() ? "):\n" : ")\n");
    for (const Step& inner : step.body) line(inner, indent + 4);
  }
};

}  // namespace

std::vector<Value> values_read(const std::vector<Step>& steps) {
  std::vector<Value> read;
  for (const Step& step : steps) {
    for (const Value value : values_read(step.body)) read.push_back(value);
    for (const Argument& argument : step.arguments) {
      if (!step.is_scope() && std::holds_alternative<Value>(argument))
        read.push_back(std::get<Value>(argument));
    }
  }
  return read;
}

bool has_writes(const std::vector<Step>& steps) {
  return std::ranges::any_of(steps,
                             [](const Step& step) { return step.name == "write" || has_writes(step.body); });
}

Program keeping_everything(Program program) {
  program.steps = without_saving_scopes(std::move(program.steps));
  return program;
}

Program plainest(Program program) {
  for (Input& leaf : program.leaves) leaf.origin = Origin::bare;
  program.copies_on_write = true;
  return keeping_everything(std::move(program));
}

std::ostream& operator<<(std::ostream& out, const Step& step) {
  Printer(out).line(step, 0);
  return out;
}

std::ostream& operator<<(std::ostream& out, const Program& program) {
  out << "# seed " << program.seed << ", prefetching " << program.prefetch << " nodes ahead\n";
  for (const Input& leaf : program.leaves) {
    out << 'v' << leaf.value.id << " = " << (leaf.trainable ? "trainable(" : "frozen(") << leaf.dtype << ", "
        << leaf.shape << ", [";
    Printer(out).list(leaf.elements);
    out << "])" << std::array{"", "  # in a module", "  # tied"}[static_cast<int>(leaf.origin)] << '\n';
  }
  for (const Step& step : program.steps) out << step;
  out << std::array{"backward", "backward_in_two_halves", "grad"}[static_cast<int>(program.pass)] << '(';
  Printer(out).list(program.outputs);
  return out << ")\n";
}

}  // namespace halftape::programs
