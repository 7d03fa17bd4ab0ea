#include "text/jinja/evaluator.h"

#include <deque>
#include <span>

#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/variables.h"

namespace halftape::jinja {
namespace {

class Evaluator {
 public:
  Evaluator(const Syntax& syntax, const Inputs& inputs, int& line)
      : variables_(syntax.slots.size()), globals_(inputs.now), line_(line) {
    for (const auto& [name, slot] : syntax.slots) {
      if (Globals::has(name)) variables_.set(slot, Function{name});
    }
    for (const auto& [name, value] : inputs.variables) {
      if (const auto found = syntax.slots.find(name); found != syntax.slots.end())
        variables_.set(found->second, value);
    }
  }

  Text output_of(const Node& statement) {
    Text out;
    run(statement, out);
    return out;
  }

 private:
  using Kind = Node::Kind;
  enum class Flow { onward, break_loop, continue_loop };

  Flow run(const Node& node, Text& out) {
    line_ = node.line;
    Budget::spend(1);
    const Descent descent(depth_, max_levels);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::output: print(value_of(parts[0]), out); break;
      case Kind::assignment: assign(parts[0], value_of(parts[1])); break;
      case Kind::macro: assign(parts[0], Function{parts[0].name, &node}); break;
      case Kind::loop: return run_loop(node, out);
      case Kind::break_loop: return Flow::break_loop;
      case Kind::continue_loop: return Flow::continue_loop;
      case Kind::scope: {
        const Variables::Scope scope(variables_);
        return run(parts[0], out);
      }
      case Kind::branches:
        for (std::size_t i = 0; i < parts.size(); i += 2) {
          if (is_true(value_of(parts[i]))) return run(parts[i + 1], out);
        }
        break;
      default:
        for (const Node& statement : parts) {
          if (const Flow flow = run(statement, out); flow != Flow::onward) return flow;
        }
    }
    return Flow::onward;
  }

  Flow run_loop(const Node& node, Text& out) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    const bool is_filtered = condition.kind != Kind::literal || !is_true(condition.value);
    Loop& loop = loops_.emplace_back(Loop{items_of(value_of(node.children[1]))});
    std::erase_if(loop.items, [&](const Value& item) {
      if (!is_filtered) return false;
      const Variables::Scope scope(variables_);
      assign(target, item);
      return !is_true(value_of(condition));
    });
    // Jinja runs the `else` part unless some pass has reached the end of the body.
    bool has_finished_a_pass = false;
    for (std::int64_t i = 0; i < std::ssize(loop.items); ++i) {
      const Variables::Scope scope(variables_);
      loop.index = i;
      assign(target, loop.items[i]);
      assign(node.children[5], &std::as_const(loop));
      const Flow flow = run(node.children[3], out);
      if (flow == Flow::break_loop) break;
      has_finished_a_pass |= flow == Flow::onward;
    }
    return has_finished_a_pass ? Flow::onward : run(node.children[4], out);
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Kind::variable) return variables_.set(target.slot, value);
    if (target.kind == Kind::attribute) {
      const Value object = value_of(target.children[0]);
      if (!object.is<Namespace*>())
        fail("only a namespace's attribute can be set, not that of ", describe(object));
      return set_entry((*object.as<Namespace*>())->entries, target.children[1].value, value);
    }
    const Values items = items_of(value);
    check(items.size() == target.children.size(), "cannot unpack ", items.size(), " values into ",
          target.children.size(), " names");
    for (std::size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i]);
  }

  Value value_of(const Node& node) {
    line_ = node.line;
    Budget::spend(1);
    const Descent descent(depth_, max_levels);
    switch (node.kind) {
      case Kind::literal: return node.value;
      case Kind::variable: {
        const Value* value = variables_.find(node.slot);
        return value != nullptr ? *value : node.value;
      }
      case Kind::capture: return output_of(node.children[0]);
      case Kind::list: return Value::list_of(values_of(node.children));
      case Kind::tuple: return Value::list_of(values_of(node.children), Sequence::tuple);
      case Kind::dict: return dict_of(values_of(node.children));
      case Kind::choice: return value_of(node.children[is_true(value_of(node.children[1])) ? 0 : 2]);
      default: return applied_to(value_of(node.children[0]), node);
    }
  }

  /// For the expressions that start with the value of their first child.
  Value applied_to(const Value& first, const Node& node) {
    const auto rest = std::span(node.children).subspan(1);
    switch (node.kind) {
      case Kind::attribute: return attribute_of(first, rest[0].value);
      case Kind::item: return item_of(first, value_of(rest[0]));
      case Kind::binary: return operate(node.op, first, value_of(rest[0]));
      case Kind::comparison: return holds(first, rest);
      case Kind::both: return is_true(first) ? value_of(rest[0]) : first;
      case Kind::either: return is_true(first) ? first : value_of(rest[0]);
      case Kind::negation: return !is_true(first);
      case Kind::sign:
        if (!first.number()) fail("a sign needs a number, got ", describe(first));
        return operate(Operator::multiply, first, std::int64_t{node.op == Operator::add ? 1 : -1});
      case Kind::slice: {
        const Values bounds = values_of(rest);
        return slice_of(first, bounds[0], bounds[1], bounds[2]);
      }
      default: return called(first, node);
    }
  }

  Values values_of(std::span<const Node> nodes) {
    Values values;
    for (const Node& node : nodes) values.push_back(value_of(node));
    return values;
  }

  static Value dict_of(const Values& keys_and_values) {
    Entries entries;
    for (std::size_t i = 0; i < keys_and_values.size(); i += 2)
      set_entry(entries, keys_and_values[i], keys_and_values[i + 1]);
    return Value::dict_of(std::move(entries));
  }

  /// `a < b < c` means `a < b and b < c`.
  bool holds(Value left, std::span<const Node> links) {
    for (const Node& link : links) {
      Value right = value_of(link.children[0]);
      if (!is_true(operate(link.op, left, right))) return false;
      left = std::move(right);
    }
    return true;
  }

  Value called(const Value& first, const Node& node) {
    Call call(node.name);
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.kind == Kind::keyword) {
        call.named.emplace_back(argument.name, value_of(argument.children[0]));
      } else {
        call.positional.push_back(value_of(argument));
      }
    }
    line_ = node.line;
    if (node.kind == Kind::filter) return call_filter(first, std::move(call));
    if (node.kind == Kind::test) return call_test(first, std::move(call));
    if (node.kind == Kind::method) return call_method(first, std::move(call));
    const auto* function = first.as<Function>();
    if (function == nullptr) fail("cannot call ", describe(first));
    call.name = function->name;
    return function->macro != nullptr ? expand(*function->macro, call) : globals_.call(std::move(call));
  }

  Value expand(const Node& macro, Call& call) {
    const int calling_line = line_;
    const Variables::Scope scope(variables_, Variables::Outer::hidden);
    for (const Node& parameter : macro.children[1].children) {
      const std::optional<Value> given = call.take_if_given(parameter.children[0].name);
      assign(parameter.children[0], given ? *given : value_of(parameter.children[1]));
    }
    line_ = calling_line;
    call.finish();
    Value output = value_of(macro.children[2]);
    line_ = calling_line;
    return output;
  }

  Variables variables_;
  Globals globals_;
  std::deque<Loop> loops_;
  int depth_ = 0;
  int& line_;
};

}  // namespace

Text evaluate(const Syntax& syntax, const Inputs& inputs, int& line) {
  return Evaluator(syntax, inputs, line).output_of(syntax.root);
}

}  // namespace halftape::jinja
