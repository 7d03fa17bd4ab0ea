#include <algorithm>
#include <array>
#include <charconv>

#include "text/jinja/budget.h"
#include "text/jinja/syntax.h"

namespace halftape::jinja {
namespace {

class Parser {
 public:
  Parser(const std::vector<Token>& tokens, int& line) : next_(tokens.data()), line_(line) {}

  Syntax run() {
    Node root = block({});
    return {std::move(root), std::move(slots_)};
  }

 private:
  using Kind = Node::Kind;
  using Words = std::initializer_list<std::string_view>;

  static bool spells(const Token& token, std::string_view word) {
    return (token.kind == Token::Kind::symbol || token.kind == Token::Kind::name) && token.spelling == word;
  }
  bool is_at(std::string_view word) const { return spells(*next_, word); }
  bool is_at(Words words) const {
    return std::ranges::any_of(words, [&](std::string_view word) { return is_at(word); });
  }

  const std::string& take() {
    line_ = next_->line;
    return next_++->spelling;
  }

  bool accept(std::string_view word) { return is_at(word) && !take().empty(); }

  [[noreturn]] void unexpected(std::string_view wanted) {
    line_ = next_->line;
    fail("expected ", wanted, ", got '", next_->spelling, "'");
  }

  void expect(std::string_view word) {
    if (!accept(word)) unexpected(concat("'", word, "'"));
  }

  const std::string& take_name() {
    if (next_->kind != Token::Kind::name) unexpected("a name");
    return take();
  }

  static void adopt(Node& parent, Node child) {
    parent.height = std::max(parent.height, child.height + 1);
    check(parent.height <= max_levels, "the template nests more than ", max_levels, " deep");
    parent.children.push_back(std::move(child));
  }

  template <class... Children>
  Node make(Kind kind, Children... children) const {
    Node node{kind, line_};
    (adopt(node, std::move(children)), ...);
    return node;
  }

  Node literal(const Value& value) const { return {.kind = Kind::literal, .line = line_, .value = value}; }

  Node variable(const std::string& name) {
    const std::size_t slot = slots_.emplace(name, slots_.size()).first->second;
    return {.kind = Kind::variable,
            .line = line_,
            .value = Value(Text(name)).missing(),
            .name = name,
            .slot = slot};
  }

  /// Reads items and their commas, up to and including `closing`.
  void read_until(std::string_view closing, const std::function<void()>& read_item) {
    while (!accept(closing)) {
      read_item();
      if (!accept(",")) return expect(closing);
    }
  }

  // Statements.

  /// Stops before the name of one of the `closers`, of which the last ends the statement.
  Node block(Words closers) {
    const Descent descent(depth_, max_nesting);
    Node node = make(Kind::block);
    while (next_->kind != Token::Kind::end) {
      if (next_->kind == Token::Kind::text) {
        adopt(node, make(Kind::output, literal(Text(take()))));
      } else if (accept("{{")) {
        adopt(node, make(Kind::output, expressions()));
        expect("}}");
      } else {
        expect("{%");
        if (is_at(closers)) return node;
        adopt(node, statement());
        expect("%}");
      }
    }
    line_ = node.line;
    if (closers.size() > 0) fail("'", *std::rbegin(closers), "' is missing");
    return node;
  }

  Node body(Words closers) {
    expect("%}");
    return block(closers);
  }

  /// `in_loop` says whether `break` and `continue` may stand in it.
  Node scope(Words closers, bool in_loop) {
    const Descent descent(scopes_, max_nesting);
    const bool was_in_loop = std::exchange(in_loop_, in_loop);
    Node node = make(Kind::scope, body(closers));
    in_loop_ = was_in_loop;
    return node;
  }

  Node scope_until(std::string_view closer) {
    Node node = scope({closer}, false);
    take();
    return node;
  }

  Node statement() {
    const std::string& tag = take_name();
    if (tag == "if") return branches();
    if (tag == "for") return loop();
    if (tag == "set") return assignment();
    if (tag == "macro") return macro();
    if (tag == "generation") return scope_until("endgeneration");
    if (in_loop_ && tag == "break") return make(Kind::break_loop);
    if (in_loop_ && tag == "continue") return make(Kind::continue_loop);
    const bool is_misplaced =
        tag.starts_with("end") || tag.starts_with("el") || tag == "break" || tag == "continue";
    fail("the tag '", tag, is_misplaced ? "' is out of place" : "' is not supported");
  }

  Node branches() {
    Node node = make(Kind::branches);
    do {
      adopt(node, either());
      adopt(node, body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) {
      adopt(node, literal(true));
      adopt(node, body({"endif"}));
    }
    take();
    return node;
  }

  Node target() {
    const Descent descent(depth_, max_nesting);
    Node tuple = make(Kind::tuple);
    do {
      const bool is_nested = accept("(");
      adopt(tuple, is_nested ? target() : variable(take_name()));
      if (is_nested) expect(")");
    } while (accept(","));
    return tuple.children.size() == 1 ? std::move(tuple.children[0]) : std::move(tuple);
  }

  Node loop() {
    Node node = make(Kind::loop, target());
    expect("in");
    adopt(node, either());
    adopt(node, accept("if") ? expression() : literal(true));
    check(!is_at("recursive"), "a recursive loop is not supported");
    adopt(node, scope({"else", "endfor"}, true));
    adopt(node, accept("else") ? scope({"endfor"}, in_loop_) : make(Kind::block));
    adopt(node, variable("loop"));
    take();
    return node;
  }

  Node assignment() {
    Node assigned = target();
    if (accept(".")) assigned = make(Kind::attribute, std::move(assigned), literal(Text(take_name())));
    Node node = make(Kind::assignment, std::move(assigned));
    adopt(node, accept("=") ? expressions() : make(Kind::capture, scope_until("endset")));
    return node;
  }

  Node macro() {
    check(scopes_ == 0, "a macro inside a loop or another macro is not supported");
    Node node = make(Kind::macro, variable(take_name()));
    Node parameters = make(Kind::list);
    expect("(");
    read_until(")", [&] {
      Node name = variable(take_name());
      Node fallback = accept("=") ? expression() : literal(name.value);
      adopt(parameters, make(Kind::parameter, std::move(name), std::move(fallback)));
    });
    adopt(node, std::move(parameters));
    adopt(node, make(Kind::capture, scope_until("endmacro")));
    return node;
  }

  // Expressions, from the loosest binding to the tightest.

  /// One expression, or a tuple if a comma follows it.
  Node expressions() {
    Node first = expression();
    if (!is_at(",")) return first;
    Node tuple = make(Kind::tuple, std::move(first));
    while (accept(",") && !is_at({")", "}}", "%}"})) adopt(tuple, expression());
    return tuple;
  }

  Node expression() {
    const Descent descent(depth_, max_nesting);
    Node node = either();
    while (accept("if")) {
      node = make(Kind::choice, std::move(node), either());
      adopt(node, accept("else") ? expression() : literal(Undefined{}));
    }
    return node;
  }

  Node either() {
    Node node = both();
    while (accept("or")) node = make(Kind::either, std::move(node), both());
    return node;
  }

  Node both() {
    Node node = negation();
    while (accept("and")) node = make(Kind::both, std::move(node), negation());
    return node;
  }

  Node negation() {
    if (!accept("not")) return comparison();
    const Descent descent(depth_, max_nesting);
    return make(Kind::negation, negation());
  }

  /// Takes the next token if it is an operator from `first` to `last`.
  std::optional<Operator> accept_operator(Operator first, Operator last) {
    const bool is_not_in = is_at("not") && spells(next_[1], "in");
    const std::optional<Operator> op = is_not_in ? Operator::not_in : operator_spelt(next_->spelling);
    if (!op || *op < first || *op > last || !accept(next_->spelling)) return std::nullopt;
    if (is_not_in) take();
    return op;
  }

  Node comparison() {
    Node node = make(Kind::comparison, binary(0));
    while (const auto op = accept_operator(Operator::equal, Operator::not_in)) {
      adopt(node, make(Kind::link, binary(0)));
      node.children.back().op = *op;
    }
    return node.children.size() == 1 ? std::move(node.children[0]) : std::move(node);
  }

  Node binary(std::size_t level) {
    constexpr std::array<std::pair<Operator, Operator>, 4> levels{{{Operator::add, Operator::subtract},
                                                                   {Operator::join, Operator::join},
                                                                   {Operator::multiply, Operator::remainder},
                                                                   {Operator::power, Operator::power}}};
    if (level == levels.size()) return filtered(signed_value());
    Node node = binary(level + 1);
    while (const auto op = accept_operator(levels[level].first, levels[level].second)) {
      node = make(Kind::binary, std::move(node), binary(level + 1));
      node.op = *op;
    }
    return node;
  }

  Node signed_value() {
    const auto op = accept_operator(Operator::add, Operator::subtract);
    if (!op) return accessed(primary());
    const Descent descent(depth_, max_nesting);
    Node node = make(Kind::sign, signed_value());
    node.op = *op;
    return node;
  }

  Node filtered(Node node) {
    while (is_at({"|", "is"})) {
      const bool is_test = take() == "is";
      const bool is_negated = is_test && accept("not");
      node = named_call(is_test ? Kind::test : Kind::filter, std::move(node), take_name());
      if (is_negated) node = make(Kind::negation, std::move(node));
    }
    return node;
  }

  Node named_call(Kind kind, Node subject, const std::string& name) {
    Node node = make(kind, std::move(subject));
    node.name = name;
    const bool starts_value =
        next_->kind != Token::Kind::symbol ? !is_at({"else", "or", "and"}) : is_at({"[", "{"});
    if (accept("(")) {
      read_arguments(node);
    } else if (kind == Kind::test && starts_value) {
      adopt(node, accessed(primary()));
    }
    return node;
  }

  void read_arguments(Node& call) {
    read_until(")", [&] {
      check(!is_at({"*", "**"}), "unpacking arguments with '*' is not supported");
      if (next_->kind != Token::Kind::name || !spells(next_[1], "=")) return adopt(call, expression());
      const std::string& name = take();
      take();
      adopt(call, make(Kind::keyword, expression()));
      call.children.back().name = name;
    });
  }

  Node accessed(Node node) {
    while (is_at({".", "[", "("})) {
      if (accept("(")) {
        node = make(Kind::call, std::move(node));
        read_arguments(node);
      } else if (take() == "[") {
        node = subscript(std::move(node));
      } else if (next_->kind == Token::Kind::integer) {
        node = make(Kind::item, std::move(node), primary());
      } else if (const std::string& name = take_name(); is_at("(")) {
        node = named_call(Kind::method, std::move(node), name);
      } else {
        node = make(Kind::attribute, std::move(node), literal(Text(name)));
      }
    }
    return node;
  }

  Node subscript(Node object) {
    const auto bound = [&] { return is_at({":", "]"}) ? literal(None{}) : expression(); };
    Node node = make(Kind::item, std::move(object), is_at(":") ? bound() : expression());
    if (accept(":")) {
      node.kind = Kind::slice;
      adopt(node, bound());
      adopt(node, accept(":") ? bound() : literal(None{}));
    }
    expect("]");
    return node;
  }

  template <class Number>
  Node number() {
    const std::string_view digits = take();
    Number value = 0;
    check(std::from_chars(digits.begin(), digits.end(), value).ec == std::errc(), digits,
          " does not fit in 64 bits");
    return literal(value);
  }

  Node primary() {
    if (next_->kind == Token::Kind::integer) return number<std::int64_t>();
    if (next_->kind == Token::Kind::real) return number<double>();
    if (next_->kind == Token::Kind::string) {
      Text text;
      while (next_->kind == Token::Kind::string) text.append(take());
      return literal(text);
    }
    if (accept("true") || accept("True")) return literal(true);
    if (accept("false") || accept("False")) return literal(false);
    if (accept("none") || accept("None")) return literal(None{});
    if (is_at({"varargs", "kwargs"})) fail("'", take(), "' is not supported");
    return next_->kind == Token::Kind::name ? variable(take()) : bracketed();
  }

  Node bracketed() {
    Node node = make(Kind::tuple);
    if (accept("(")) {
      if (!is_at(")")) node = expressions();
      expect(")");
    } else if (accept("[")) {
      node.kind = Kind::list;
      read_until("]", [&] { adopt(node, expression()); });
    } else if (accept("{")) {
      node.kind = Kind::dict;
      read_until("}", [&] {
        adopt(node, expression());
        expect(":");
        adopt(node, expression());
      });
    } else {
      unexpected("a value");
    }
    return node;
  }

  const Token* next_;
  int& line_;
  std::map<std::string, std::size_t, std::less<>> slots_;
  int depth_ = 0;
  int scopes_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Syntax parse(const std::vector<Token>& tokens, int& line) { return Parser(tokens, line).run(); }

}  // namespace halftape::jinja
