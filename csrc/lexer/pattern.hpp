// Parses regular expressions into syntax trees. The supported subset of the standard syntax is:
//
//   a|b  (a)  a?  a*  a+  a{2}  a{2,4}  .    standard, except that `.` also matches a line feed
//   [a-z]  [^a-z]  [\p{letter}_]             sets, which may name a CharacterClass
//   \n  \t  \u00A0  \.                       escapes
//   (?i:a)                                   case-insensitive for ASCII letters outside sets
//   {name}                                   a Definition
//
// Whitespace outside a set is ignored.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "base/ragged.hpp"

namespace cc12m::lexer {

struct Range {
  char32_t first, last;
};

// A named, sorted set of non-ASCII code points of the Basic Multilingual Plane. Classes are
// disjoint.
struct CharacterClass {
  std::string_view name;
  Span<Range> ranges;
};

struct Definition {
  std::string_view name, pattern;
};

// The character classes and definitions that a pattern may refer to by name.
struct NameTable {
  std::vector<CharacterClass> classes;
  std::vector<Definition> definitions;
};

struct CharacterSet {
  std::vector<Range> ranges;
  std::vector<std::size_t> classes;  // Indices into NameTable::classes.
  bool negated = false;
};

struct Pattern {
  enum class Kind { kSet, kSequence, kAlternation, kRepeat };
  static constexpr int kUnbounded = -1;

  Kind kind;
  std::vector<Pattern> parts{};  // kRepeat has exactly one.
  CharacterSet set{};
  int min = 0, max = 0;
};

// Throws std::logic_error if `pattern` is malformed, since patterns are hard-coded, not user input.
Pattern parse(std::string_view pattern, const NameTable& names);

}  // namespace cc12m::lexer
