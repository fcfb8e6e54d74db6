// Character classes and letter case, independent of the locale and of the platform.
#pragma once

#include <string>
#include <vector>

#include "lexer/pattern.hpp"

namespace cc12m::unicode {

using lexer::Range;

// Every `step`-th code point from `first` to `last` is upper case. Adding `shift` lower-cases it.
struct CaseRange {
  char32_t first, last, step;
  int shift;
};

// Returns the classes `letter`, `mark`, `digit` and `symbol`, without their ASCII members.
std::vector<lexer::CharacterClass> build_character_classes();

void to_lower_in_place(std::string& text);

}  // namespace cc12m::unicode
