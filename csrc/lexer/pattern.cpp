#include "lexer/pattern.hpp"

#include <stdexcept>
#include <string>
#include <utility>

#include "base/utf8.hpp"

namespace cc12m::lexer {
namespace {

using Kind = Pattern::Kind;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// A recursive descent parser with one method per precedence level.
class Parser {
 public:
  Parser(std::string_view text, const NameTable& names) : text_(text), names_(names) {}

  Pattern parse_all() {
    Pattern pattern = parse_alternation();
    if (!is_at_end()) fail("unmatched )");
    return pattern;
  }

 private:
  Pattern parse_alternation() {
    Pattern pattern{Kind::kAlternation};
    do {
      pattern.parts.push_back(parse_sequence());
    } while (accept("|"));
    return pattern;
  }

  Pattern parse_sequence() {
    Pattern pattern{Kind::kSequence};
    while (!is_at_end() && peek() != '|' && peek() != ')') {
      if (!accept(" ") && !accept("\n")) pattern.parts.push_back(parse_quantifier(parse_atom()));
    }
    return pattern;
  }

  Pattern parse_quantifier(Pattern part) {
    Pattern pattern{Kind::kRepeat};
    if (accept("?")) {
      pattern.max = 1;
    } else if (accept("*")) {
      pattern.max = Pattern::kUnbounded;
    } else if (accept("+")) {
      pattern.min = 1;
      pattern.max = Pattern::kUnbounded;
    } else if (is_digit(peek(1)) && accept("{")) {
      pattern.min = parse_number();
      pattern.max = accept(",") ? parse_number() : pattern.min;
      expect("}");
    } else {
      return part;
    }
    pattern.parts.push_back(std::move(part));
    return pattern;
  }

  Pattern parse_atom() {
    if (accept("(?i:")) return parse_group(true);
    if (accept("(")) return parse_group(ignore_case_);
    if (accept("{")) {
      return parse(names_.definitions[find_name(names_.definitions)].pattern, names_);
    }
    Pattern pattern{Kind::kSet};
    if (accept(".")) {
      pattern.set.negated = true;
    } else {
      pattern.set = accept("[") ? parse_set() : parse_literal();
    }
    return pattern;
  }

  Pattern parse_group(bool ignore_case) {
    const bool outer_ignore_case = std::exchange(ignore_case_, ignore_case);
    Pattern pattern = parse_alternation();
    ignore_case_ = outer_ignore_case;
    expect(")");
    return pattern;
  }

  CharacterSet parse_set() {
    CharacterSet members;
    members.negated = accept("^");
    while (!accept("]")) {
      if (accept("\\p{")) {
        members.classes.push_back(find_name(names_.classes));
        continue;
      }
      const char32_t first = parse_character();
      members.ranges.push_back({first, peek(1) != ']' && accept("-") ? parse_character() : first});
    }
    return members;
  }

  CharacterSet parse_literal() {
    constexpr char32_t kCaseBit = 'a' - 'A';
    const char32_t c = parse_character();
    CharacterSet members;
    members.ranges.push_back({c, c});
    if (ignore_case_ && (c | kCaseBit) >= 'a' && (c | kCaseBit) <= 'z') {
      members.ranges.push_back({c ^ kCaseBit, c ^ kCaseBit});
    }
    return members;
  }

  char32_t parse_character() {
    if (accept("\\n")) return '\n';
    if (accept("\\t")) return '\t';
    if (accept("\\u")) {
      const std::string digits(text_.substr(position_, 4));
      position_ += digits.size();
      return static_cast<char32_t>(std::stoul(digits, nullptr, 16));
    }
    accept("\\");
    if (is_at_end()) fail("unexpected end");
    return utf8::decode(text_, position_);
  }

  int parse_number() {
    int value = 0;
    while (is_digit(peek())) value = 10 * value + (text_[position_++] - '0');
    return value;
  }

  // Consumes a name and its closing brace, and returns the name's index in `named`.
  template <class Named>
  std::size_t find_name(const std::vector<Named>& named) {
    for (std::size_t i = 0; i < named.size(); ++i) {
      if (peek(named[i].name.size()) == '}' && accept(named[i].name)) {
        expect("}");
        return i;
      }
    }
    fail("unknown name");
  }

  bool is_at_end() const { return position_ == text_.size(); }

  char peek(std::size_t ahead = 0) const {
    return position_ + ahead < text_.size() ? text_[position_ + ahead] : '\0';
  }

  bool accept(std::string_view expected) {
    if (text_.substr(position_, expected.size()) != expected) return false;
    position_ += expected.size();
    return true;
  }

  void expect(std::string_view expected) {
    if (!accept(expected)) fail("expected " + std::string(expected));
  }

  [[noreturn]] void fail(const std::string& message) const {
    throw std::logic_error(message + " at byte " + std::to_string(position_) + " of the pattern " +
                           std::string(text_));
  }

  std::string_view text_;
  const NameTable& names_;
  std::size_t position_ = 0;
  bool ignore_case_ = false;
};

}  // namespace

Pattern parse(std::string_view pattern, const NameTable& names) {
  return Parser(pattern, names).parse_all();
}

}  // namespace cc12m::lexer
