#pragma once

#include <map>
#include <string>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/operators.h"

namespace halftape::jinja {

struct Node {
  /// Beside each kind are its children.
  enum class Kind {
    literal,
    variable,
    list,        // the items
    tuple,       // the items
    dict,        // key, value, key, value...
    attribute,   // object, name
    item,        // object, key
    slice,       // object, start, stop, step
    call,        // function, arguments...
    method,      // object, arguments...
    filter,      // subject, arguments...
    test,        // subject, arguments...
    keyword,     // the value of the argument called `name`
    negation,    // operand
    sign,        // operand
    binary,      // left, right
    comparison,  // left, and then a `link` for each operator
    link,        // right
    both,        // left, right
    either,      // left, right
    choice,      // value, condition, other value
    capture,     // the `scope` whose output is the value

    block,       // statements
    scope,       // a block whose variables end with it
    output,      // value
    branches,    // condition, block, condition, block...
    loop,        // target, items, condition, scope, scope for no items, the variable `loop`
    assignment,  // target, value
    macro,       // its variable, a `list` of `parameter`s, capture
    parameter,   // variable, default
    break_loop,
    continue_loop,
  };

  Kind kind;
  int line;
  std::vector<Node> children = {};
  /// A literal, or what a variable gives while it is not set.
  Value value = {};
  std::string name = {};
  Operator op = Operator::add;
  /// A variable's number.
  std::size_t slot = 0;
  int height = 1;
};

struct Syntax {
  Node root;
  std::map<std::string, std::size_t, std::less<>> slots;
};

/// Keeps `line` at the line being read, for the caller's error message.
Syntax parse(const std::vector<Token>& tokens, int& line);

}  // namespace halftape::jinja
